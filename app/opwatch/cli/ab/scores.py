"""What each side printed in each round, lined up by series and judged."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from opwatch.analysis.model import Rule
from opwatch.analysis.ratios import TOO_FAST, is_too_fast
from opwatch.analysis.verdicts import controls, paired
from opwatch.analysis.verdicts.judging import IMPLAUSIBLE
from opwatch.importers import Draft
from opwatch_agent.wire import Result, doubt, units
from opwatch_agent.wire.answers import Series, Verdict
from opwatch_agent.wire.report import Estimate

# A case with its device, backend and variant, and the same with a metric and a unit.
Case = tuple[str, ...]
Key = tuple[Case, str, str]


@dataclass
class SideResults:
    """One side's results."""

    series: dict[Key, Series] = field(default_factory=dict)
    # By round. A case that a command prints several times counts once, with its median.
    values: dict[Key, dict[int, list[float]]] = field(default_factory=lambda: defaultdict(dict))
    faults: dict[Key, Result] = field(default_factory=dict)

    def add(self, round_number: int, runs: Iterable[Draft]) -> None:
        for run in runs:
            for result in run.results:
                if result.status != "skipped":
                    self._add(round_number, run.device.name if run.device else "", result)

    def _add(self, round_number: int, device: str, result: Result) -> None:
        series = _series(device, result)
        params = sorted(f"{name}={value}" for name, value in series.params.items())
        where = (device, series.backend, series.variant)
        case = (*where, series.suite, series.name, series.version, *params)
        key = (case, series.metric, series.unit)
        self.series.setdefault(key, series)
        if result.status != "ok":
            self.faults.setdefault(key, result)
            return
        value = median(result.samples or []) if result.value is None else result.value
        value = units.parse(result.unit or "").to_base(value)
        self.values[key].setdefault(round_number, []).append(value)

    def has_only_failures(self) -> bool:
        failed = [key for key, fault in self.faults.items() if fault.status == "failed"]
        return 0 < len(failed) == len(self.series)

    def by_round(self, key: Key) -> dict[int, float]:
        return {number: median(values) for number, values in self.values.get(key, {}).items()}

    def fault(self, key: Key) -> Result | None:
        """A wrong or failed result without a metric holds for every metric of its case."""
        case, metric, _ = key
        keys = key, (case, metric, ""), (case, "", "")
        return next(filter(None, map(self.faults.get, keys)), None)


def all_series(base: SideResults, head: SideResults) -> dict[Key, Series]:
    """Every series of either side. A fault with no unit is its own only if it has no other."""
    series = base.series | head.series
    measured = {case for case, _, unit in series if unit}
    return {key: series[key] for key in series if key[2] or key[0] not in measured}


def judge(
    base: SideResults, head: SideResults, smallest: float, risk: float | None
) -> list[Estimate]:
    """A row for each series. Without a `risk` to spend, no difference is called a change."""
    rows = (
        _row(series.model_copy(update={"id": number}), key, base, head, smallest, risk)
        for number, (key, series) in enumerate(all_series(base, head).items(), 1)
    )
    return [
        row.model_copy(update={"doubtful": doubt.is_doubtful(row), "lost": doubt.is_lost(row)})
        for row in rows
    ]


def _row(
    series: Series,
    key: Key,
    base: SideResults,
    head: SideResults,
    smallest: float,
    risk: float | None,
) -> Estimate:
    before, after = base.by_round(key), head.by_round(key)
    fault, old_fault = head.fault(key), base.fault(key)

    def row(verdict: Verdict, reason: str = "", **more: Any) -> Estimate:
        return Estimate(
            series=series,
            base=median(before.values()) if before else None,
            head=median(after.values()) if after else None,
            verdict=verdict,
            reason=reason,
            **more,
        )

    if fault and fault.status == "wrong":
        return row("wrong", fault.message or "", fails_gate=True)
    if fault:
        old = bool(old_fault and old_fault.status == "failed")
        reason = "it fails at the base too" if old else fault.message or ""
        return row("failed", reason, fails_gate=not old)
    if not (before and after):
        return row("new" if after else "missing", base_status="ok" if before else None)
    rule = Rule(series.better or "lower", smallest, is_time=series.unit == "s")
    if not rule.is_plausible(median(after.values())):
        is_new = rule.is_plausible(median(before.values()))
        return row("inconclusive" if is_new else "unchanged", IMPLAUSIBLE, implausible=True)
    if is_too_fast(series, controls.ratio(median(before.values()), median(after.values()))):
        return row("inconclusive", TOO_FAST, implausible=True)
    shared = sorted(before.keys() & after.keys())
    if risk is None or len(shared) < paired.fewest_rounds(len(base.series)):
        pairs = [(before[number], after[number]) for number in shared]
        ratios = [new / old for old, new in pairs if min(old, new) > 0]
        return row("inconclusive", "too few rounds", ratio=median(ratios) if ratios else None)
    judged = paired.judge(
        [before[number] for number in shared],
        [after[number] for number in shared],
        rule,
        risk,
    )
    fails = judged.verdict == "regression" and not series.control
    return row(judged.verdict, ratio=judged.ratio, interval=judged.interval, fails_gate=fails)


def _series(device: str, result: Result) -> Series:
    unit = units.parse(result.unit) if result.unit else None
    return Series(
        id=0,
        case=0,
        device=device,
        metric=result.metric or (unit.metric if unit else ""),
        unit=unit.base if unit else "",
        better=result.better or (unit.better if unit else None),
        **result.model_dump(
            include={"backend", "variant", "suite", "name", "params", "version", "control"}
        ),
    )
