"""A comparison in words and cells, from which the table, Markdown and JUnit XML are all made."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, get_args

from opwatch_agent.wire import units
from opwatch_agent.wire.answers import Difference, Gate, GateDevice, GateVerdict, Series, Verdict
from opwatch_agent.wire.text import counted, short

EXIT_CODES: dict[GateVerdict, int] = {"pass": 0, "fail": 1, "pending": 3, "no_baseline": 3}
NUMERIC_COLUMNS = ("Base", "Head", "Ratio", "Interval")

_FIRST: tuple[Verdict, ...] = ("wrong", "failed", "regression", "improvement", "inconclusive")
_ORDER = list(dict.fromkeys([*_FIRST, "missing", "new", *get_args(Verdict)]))


class Estimate(Difference):
    """A difference that was measured in rounds."""

    interval: tuple[float, float] | None = None
    """The bounds of `ratio`."""


@dataclass(frozen=True)
class Report:
    title: str
    rows: Sequence[Difference]
    # A plain comparison has none.
    verdict: GateVerdict | None = None
    reason: str = ""
    notes: Sequence[str] = ()

    @classmethod
    def of_gate(cls, gate: Gate) -> Self:
        against = f" against {short(gate.merge_base)}" if gate.merge_base else ""
        notes = [_device_note(device) for device in gate.devices]
        return cls(short(gate.head) + against, gate.rows, gate.verdict, gate.reason, notes)

    @property
    def heading(self) -> str:
        if not self.verdict:
            return self.title
        return f"{self.verdict.replace('_', ' ').capitalize()}: {self.title}"

    @property
    def tally(self) -> str:
        """Such as "41 series: 1 regression, 40 unchanged"."""
        counts = Counter(row.verdict for row in self.rows)
        parts = [
            counted(counts[verdict], verdict)
            if verdict in ("regression", "improvement")
            else f"{counts[verdict]:,} {verdict}"
            for verdict in sorted(counts, key=_rank)
        ]
        return f"{len(self.rows):,} series: {', '.join(parts)}" if parts else "No series"

    def ranked(self) -> list[Difference]:
        """The rows with what fails first, then by verdict and size."""
        return sorted(
            self.rows,
            key=lambda row: (not row.fails_gate, _rank(row.verdict), -_size(row)),
        )


def cells(row: Difference) -> dict[str, str]:
    series = row.series
    interval = row.interval if isinstance(row, Estimate) else None
    flags = {"muted": row.muted, "accepted": row.accepted, "control": series.control}
    return {
        "Case": case(series),
        "Device": place(series),
        "Base": "" if row.base is None else units.show(row.base, series.unit),
        "Head": "" if row.head is None else units.show(row.head, series.unit),
        "Ratio": "" if row.ratio is None else _ratio(row.ratio),
        "Interval": "–".join(map(_ratio, interval or ())),
        "Verdict": ", ".join([row.verdict, *(flag for flag, holds in flags.items() if holds)]),
        "Why": row.reason,
    }


def columns(table: Sequence[dict[str, str]]) -> list[str]:
    """The columns in which some row has something."""
    return [name for name in table[0] if any(row[name] for row in table)] if table else []


def case(series: Series) -> str:
    """The title, with the metric and the version where the unit does not tell them."""
    metric = "" if series.metric == units.parse(series.unit).metric else series.metric
    return " ".join(filter(None, [series.title, metric, series.version and f"v{series.version}"]))


def place(series: Series) -> str:
    return " ".join(filter(None, [series.device, series.backend, series.variant]))


def _rank(verdict: Verdict) -> int:
    """A verdict that only a newer server knows comes first, where it is seen."""
    return _ORDER.index(verdict) if verdict in _ORDER else -1


def _size(row: Difference) -> float:
    return abs(math.log(row.ratio)) if row.ratio and row.verdict != "unchanged" else 0.0


def _ratio(ratio: float) -> str:
    return f"{ratio:.3f}" if 0.01 <= ratio < 100 else f"{ratio:.3g}"


def _device_note(device: GateDevice) -> str:
    parts = [device.verdict.replace("_", " ")]
    if device.base:
        distance = {0: "the merge base", None: "an unknown number of commits before the merge base"}
        where = distance.get(device.distance) or (
            f"{counted(device.distance or 0, 'commit')} before the merge base"
        )
        parts.append(f"base {short(device.base)}, {where}")
    if device.awaited:
        parts.append(f"still to report: {', '.join(device.awaited)}")
    return f"{device.device}{' (required)' if device.required else ''}: {'; '.join(parts)}"
