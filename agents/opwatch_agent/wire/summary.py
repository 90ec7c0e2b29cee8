"""The first sentence of a verdict. It leaves out no failure, no doubt and no lost case.

The rows must be in the order of `doubt.urgency`, so that the worst is the one that is named.
"""

from collections.abc import Sequence
from typing import NamedTuple

from opwatch_agent.wire import doubt, wording
from opwatch_agent.wire.answers import Difference, Gate, Verdict
from opwatch_agent.wire.text import clipped, counted

_FAILINGS = {"wrong": "gave wrong results", "failed": "failed", "regression": "got worse"}
_OVER_LIMIT = "went past the policy's limit"
_LONGEST_NAME = 60
_MOST_NAMES = 3


class Failure(NamedTuple):
    """What a sentence needs of a row that fails the gate, and is not lost."""

    verdict: Verdict
    name: str
    title: str
    metric: str
    device: str

    @classmethod
    def of(cls, row: Difference) -> "Failure | None":
        if not row.fails_gate or row.lost:
            return None
        item = row.series
        return cls(row.verdict, item.name, item.title, item.metric, item.device)


def sentence(
    rows: Sequence[Difference],
    lead: str = "",
    gate: Gate | None = None,
    failures: Sequence[Failure] = (),
) -> str:
    """What fails, what is doubtful and what is lost. `lead` says why there is no verdict.

    If the rows are only a part, `gate` has the counts of the whole, and `failures` all that fails.
    """
    failed, concerns = _failed(failures or _failures(rows)), _concerns(rows, gate)
    if loss_fails := any(row.lost and row.fails_gate for row in rows):
        concerns += ", and the policy allows no loss"
    if lead or failed or loss_fails:
        return "; ".join(filter(None, [lead, failed, concerns])) + "."
    tested = [row for row in rows if not row.series.control]
    unsure = sum(row.verdict == "inconclusive" and not row.muted for row in tested)
    if unsure and not concerns:
        concerns = f"{unsure:,} series {'needs' if unsure == 1 else 'need'} a rerun to be sure"
    return ", but ".join(filter(None, [_assurance(tested), concerns])) + "."


def brief(
    rows: Sequence[Difference], gate: Gate | None = None, failures: Sequence[Failure] = ()
) -> str:
    """Like `sentence`, with the counts first in case it is cut off. Empty if all is well."""
    amiss = [row for row in rows if row.fails_gate or row.doubtful or row.lost]
    counts = {
        "failing": len(failures or _failures(amiss)),
        "doubtful": gate.doubtful if gate else sum(row.doubtful for row in amiss),
        "lost": gate.lost if gate else sum(row.lost for row in amiss),
    }
    parts = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
    return f"{parts} series; the worst is {_described(amiss[0])}." if amiss else ""


def _assurance(rows: Sequence[Difference]) -> str:
    """The best that can truly be said of rows of which none fails."""
    moved = [row for row in rows if row.verdict != "unchanged" or row.accepted]
    unexcused = [row for row in moved if not (row.muted or row.accepted)]
    if any(row.doubtful or row.lost or _may_be_worse(row) for row in unexcused):
        return "No slowdown is proven"
    if any(row.verdict in _FAILINGS or row.accepted or _may_be_worse(row) for row in moved):
        return "Only what is muted, accepted or already failing is worse"
    if any(row.muted and doubt.is_lost(row) for row in moved):
        return "Only what is muted is missing"
    if any(doubt.worse_by(row) >= doubt.DOUBTFUL_SHARE for row in rows):
        return "No slowdown is both beyond the noise and large enough to matter"
    return "Nothing got worse"


def _may_be_worse(row: Difference) -> bool:
    return row.verdict == "inconclusive" and doubt.worse_by(row) > 0


def _failures(rows: Sequence[Difference]) -> list[Failure]:
    return list(filter(None, map(Failure.of, rows)))


def _failed(failures: Sequence[Failure]) -> str:
    by_failing: dict[str, list[Failure]] = {}
    for row in failures:
        by_failing.setdefault(_FAILINGS.get(row.verdict, _OVER_LIMIT), []).append(row)
    places = [_on_devices(group) for group in by_failing.values()]
    if len(set(places)) == 1:
        places[:-1] = [""] * len(places[:-1])
    return ", and ".join(
        f"{_cases(group)} {what}{place}"
        for (what, group), place in zip(by_failing.items(), places, strict=True)
    )


def _on_devices(rows: Sequence[Failure]) -> str:
    devices = wording.listing(sorted({row.device for row in rows} - {""}), "device")
    return f" on {devices}" if devices else ""


def _cases(rows: Sequence[Failure]) -> str:
    """Many cases can share a name, so the rest are counted as cases and not as names."""
    distinct = dict.fromkeys(row.name for row in rows)
    names = list(dict.fromkeys(clipped(name, _LONGEST_NAME) for name in distinct))
    cases = len({(row.title, row.metric) for row in rows})
    if cases > max(len(names), _MOST_NAMES):
        names = names[: _MOST_NAMES - 1]
        return f"{', '.join(names)} and {counted(cases - len(names), 'other case')}"
    return wording.listing(names, "case", _MOST_NAMES)


def _concerns(rows: Sequence[Difference], gate: Gate | None) -> str:
    parts = []
    if doubtful := [row for row in rows if row.doubtful]:
        count = gate.doubtful if gate else len(doubtful)
        parts.append(_count(count, "doubtful", "worst:", _described(doubtful[0])))
    if lost := [row for row in rows if row.lost]:
        parts.append(_count(gate.lost if gate else len(lost), "lost", "such as", _located(lost[0])))
    return " and ".join(parts)


def _count(count: int, state: str, introduction: str, example: str) -> str:
    if count == 1:
        return f"1 series is {state} ({example})"
    return f"{count:,} series are {state} ({introduction} {example})"


def _described(row: Difference) -> str:
    """Such as "gemm on h100, 9.0× slower"."""
    ratio = doubt.worse_ratio(row)
    if row.implausible:
        what = "rate" if row.series.better == "higher" else "time"
        return f"{_located(row)}, whose {what} is not believable"
    if ratio and row.verdict in ("regression", "inconclusive"):
        against = " than its baseline" if ratio == doubt.judged_to_show(row) else ""
        return f"{_located(row)}, {wording.change(ratio, row.series)}{against}"
    return _located(row)


def _located(row: Difference) -> str:
    names = filter(None, [row.series.name, row.series.device])
    return " on ".join(clipped(name, _LONGEST_NAME) for name in names)
