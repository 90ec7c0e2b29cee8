"""Judging one point against the points before it: the rule of compare, gate and incidents."""

import math
from collections.abc import Sequence
from itertools import islice

from opwatch.analysis.model import Judgement, Point, Rule
from opwatch.analysis.verdicts.baselines import Baseline, baseline_for
from opwatch_agent.wire.answers import Verdict

HISTORY = 100
"""How many earlier points with values a verdict looks at."""
NOTABLE = 0.05
"""A difference of this share is never called unchanged, however noisy the series."""

_CAVEATS = {
    "history": "",
    "samples": "too little history, so the noise comes from the samples",
    "none": "too little history and no samples, so the noise is assumed",
}


def has_value(point: Point) -> bool:
    return point.status == "ok" and not math.isnan(point.value)


def judge(history: Sequence[Point], head: Point, rule: Rule) -> Judgement:
    """Judge `head` against the series' points in its epoch, oldest first, ending at the base."""
    if head.status == "wrong":
        return Judgement("wrong", "the output failed its check")
    if head.status == "failed":
        return Judgement("failed", "the case failed")
    if head.status == "skipped":
        return Judgement("missing", "the case was skipped")
    if not has_value(head):
        return Judgement("unchanged" if history else "new")
    measured = list(islice(filter(has_value, reversed(history)), HISTORY))[::-1]
    if not measured:
        return Judgement("new", "no earlier value in this epoch")

    baseline = baseline_for(measured, head)
    verdict, reason = _decide(baseline, measured[-1].value, head, rule)
    return Judgement(
        verdict,
        "; ".join(filter(None, [reason, _CAVEATS[baseline.basis]])),
        level=baseline.level,
        baseline=tuple(point.position for point in baseline.points),
        noise=baseline.noise * (baseline.level if baseline.relative else 1),
        basis=baseline.basis,
    )


def _decide(baseline: Baseline, base: float, head: Point, rule: Rule) -> tuple[Verdict, str]:
    distance = baseline.distance(head.value)
    if baseline.stands_off(base):
        from_base = baseline.distance(head.value, base)
        if not (baseline.stands_off(head.value, base) and rule.matters(base, head.value)):
            return "unchanged", "the base already stands off the baseline"
        holds = from_base * distance > 0 and min(abs(from_base), abs(distance)) > baseline.limit
        if not holds and (baseline.stands_off(head.value) or abs(from_base) > baseline.limit):
            return "inconclusive", "the base stands off the baseline: rerun the base"

    if not rule.matters(baseline.level, head.value):
        slight = baseline.stands_off(head.value)
        return "unchanged", "below the smallest change that matters" if slight else ""
    if abs(distance) <= baseline.limit:
        if baseline.stands_off(head.value) or (baseline.relative and abs(distance) > NOTABLE):
            return "inconclusive", "noise could explain the difference"
        return "unchanged", ""
    if len(head.values) > 1:
        if baseline.is_repeated(head.values):
            return rule.kind_of(distance), "a rerun repeats it"
        return "inconclusive", "the runs of this commit disagree"
    if baseline.has_strayed(distance):
        return "inconclusive", "like this series' past outliers: rerun it"
    kind = rule.kind_of(distance)
    if kind == "regression" and baseline.was_just_there(head.value):
        return "inconclusive", "no worse than a few commits ago: rerun it"
    return kind, "beyond the noise"
