"""A comparison in words and cells, from which the table, Markdown and JUnit XML are all made."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from opwatch_agent.wire import doubt, units, wording
from opwatch_agent.wire.answers import (
    DeviceMean,
    Difference,
    DifferencePage,
    Gate,
    GateDevice,
    GateVerdict,
    Series,
)
from opwatch_agent.wire.text import counted, short

EXIT_CODES: dict[GateVerdict, int] = {"pass": 0, "fail": 1, "pending": 3, "no_baseline": 3}
NUMERIC_COLUMNS = ("Base", "Head", "Ratio", "Judged", "Interval")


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
    # The commit that the rows are meant to be judged against.
    base: str | None = None
    # How many series have each verdict. It is needed only if `rows` are not all of them.
    counts: Mapping[str, int] = field(default_factory=dict)
    # What the lab found in the code of a commit that fails.
    clues: Sequence[str] = ()

    @classmethod
    def of_gate(cls, gate: Gate) -> Self:
        against = f" against {short(gate.merge_base)}" if gate.merge_base else ""
        notes = [_device_note(device) for device in gate.devices]
        title = short(gate.head) + against
        return cls(
            title,
            gate.rows,
            gate.verdict,
            gate.reason,
            notes,
            gate.merge_base,
            gate.counts,
            gate.clues,
        )

    @classmethod
    def of_comparison(cls, title: str, page: DifferencePage) -> Self:
        return cls(title, page.items, None, page.reason, mean_notes(page.devices), page.base)

    @property
    def heading(self) -> str:
        if not self.verdict:
            return self.title
        return f"{self.verdict.replace('_', ' ').capitalize()}: {self.title}"

    @property
    def tally(self) -> str:
        """Such as "41 series: 1 regression, 40 unchanged"."""
        counts = self.counts or Counter(row.verdict for row in self.rows)
        parts = [
            counted(counts[verdict], verdict)
            if verdict in ("regression", "improvement")
            else f"{counts[verdict]:,} {verdict}"
            for verdict in sorted(counts, key=doubt.rank)
        ]
        return f"{self.total:,} series: {', '.join(parts)}" if parts else "No series"

    @property
    def total(self) -> int:
        return sum(self.counts.values()) or len(self.rows)

    def ranked(self) -> list[Difference]:
        """The rows with what fails first, then by verdict and size."""
        return sorted(self.rows, key=doubt.urgency)


def cells(row: Difference, base: str | None = None) -> dict[str, str]:
    """`base` is the comparison's base. A row that used another commit names it."""
    series = row.series
    interval = row.interval if isinstance(row, Estimate) else None
    judged = doubt.judged_to_show(row)
    is_older = base and row.base is not None and row.base_commit != base
    return {
        "Case": case(series),
        "Device": place(series),
        "Base": "" if row.base is None else units.show(row.base, series.unit),
        "Base at": short(row.base_commit or "") if is_older else "",
        "Head": "" if row.head is None else units.show(row.head, series.unit),
        "Ratio": "" if row.ratio is None else _ratio(row.ratio),
        "Judged": "" if judged is None else _ratio(judged),
        "Interval": "–".join(map(_ratio, interval or ())),
        "Verdict": ", ".join([row.verdict, *flags(row)]),
        "Incident": str(row.incident or ""),
        "Why": row.reason,
    }


def flags(row: Difference) -> list[str]:
    """What must be read with the row's verdict."""
    holding = {
        "past its limit": row.fails_gate
        and row.verdict in ("unchanged", "improvement", "inconclusive", "new"),
        "not believable": row.implausible,
        "doubtful": row.doubtful,
        "lost": row.lost,
        "muted": row.muted,
        "accepted": row.accepted,
        "control": row.series.control,
    }
    return [flag for flag, holds in holding.items() if holds]


def mean(device: DeviceMean) -> str:
    """Such as "2.1% slower as a geometric mean of 40 cases". Empty without times or rates."""
    if device.slowdown is None:
        return ""
    change = wording.speed_change(device.slowdown)
    return f"{change} as a geometric mean of {counted(device.cases, 'case')}"


def mean_notes(devices: Iterable[DeviceMean]) -> list[str]:
    return [
        ": ".join(filter(None, [device.device, mean(device)])) for device in devices if device.cases
    ]


def columns(table: Sequence[dict[str, str]]) -> list[str]:
    """The columns in which some row has something."""
    return [name for name in table[0] if any(row[name] for row in table)] if table else []


def case(series: Series) -> str:
    """The title, with the metric and the version where the unit does not tell them."""
    metric = "" if series.metric == units.parse(series.unit).metric else series.metric
    return " ".join(filter(None, [series.title, metric, _version(series.version)]))


def _version(label: str) -> str:
    """asv's are hashes of a benchmark's source, in which a "v" would read as one more digit."""
    return label and (f"v{label}" if short(label) == label else f"version {short(label)}")


def place(series: Series) -> str:
    return " ".join(filter(None, [series.device, series.backend, series.variant]))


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
    if device.cases:
        parts.append(mean(device))
    if device.awaited:
        parts.append(f"still to report: {', '.join(device.awaited)}")
    return f"{device.device}{' (required)' if device.required else ''}: {'; '.join(parts)}"
