"""The verdict on one series, given its baseline.

A head has changed when it lies further from the level than the series' past makes likely. A single
run must clear both the noise and the past outliers. A repeated result need only clear the noise.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from statistics import median
from typing import NamedTuple

from opwatch.analysis.detector.steps import SMALLEST_STEP
from opwatch.analysis.model import Judgement, Point, Rule
from opwatch.analysis.verdicts.baselines import SENSITIVITY, STANDS_OFF, Baseline
from opwatch.analysis.verdicts.controls import ratio
from opwatch.analysis.verdicts.histories import LEAST_HISTORY, Scale, rerun_noise
from opwatch_agent.wire.answers import Verdict
from opwatch_agent.wire.doubt import NOTABLE, are_apart

NEIGHBOURS = 2 * LEAST_HISTORY
"""How many points on each side of a commit in the history may repeat its value."""

BEYOND_NOISE = "beyond the noise"
MOVED_TOGETHER = "most series of this device moved together, beyond their usual noise"
_BY_NEIGHBOURS = "the change judged differs from head over base, because it uses nearby commits too"
_CAVEATS = {
    "history": "",
    "samples": "too little history, so the noise comes from the samples",
    "none": "too little history and no samples, so the noise is assumed",
}


@dataclass(frozen=True)
class Case:
    """One series at a head. All of its points are of one epoch, and each list is oldest first."""

    # The points up to the base.
    history: Sequence[Point]
    head: Point
    rule: Rule
    # Series with the same key lend each other evidence. None means that it has no siblings.
    siblings: Hashable = None
    is_control: bool = False
    # The neighbours of a commit that lies in the history. All of them are later than the base.
    after_base: Sequence[Point] = ()
    before_head: Sequence[Point] = ()
    after_head: Sequence[Point] = ()


class RunMove(NamedTuple):
    """How far the median series of the head's run lies from its level, as a cost."""

    size: float = 0.0
    # Whether it is further than this device's runs usually move.
    is_unusual: bool = False
    # Whether it is a change in its own right: more than past runs of the device explain.
    is_change: bool = False


class Outcome(NamedTuple):
    verdict: Verdict
    reason: str
    # The value that the head was measured against.
    origin: float


class Level(NamedTuple):
    """A baseline's level, its variance as a share of a single run's, and where its points are."""

    value: float
    variance: float
    positions: tuple[int, ...]


class _Estimate(NamedTuple):
    """The level on one side of a comparison."""

    value: float
    cost: float
    # As a share of the variance of a single run.
    variance: float
    points: Sequence[Point]


def decide(case: Case, scale: Scale, baseline: Baseline, run: RunMove) -> Judgement:
    """Every point of the case has a value, and its history is not empty."""
    base, noise = case.history[-1], baseline.noise
    # Only a history shows how much commits differ, beyond what the reruns of one do.
    between = noise if len(case.history) >= LEAST_HISTORY else 0
    before = _estimate(case.history[-baseline.points :], scale, between)
    if abs(scale.cost(base.value) - before.cost) > STANDS_OFF * noise:
        held = _held(base, (), case.after_base, before.cost, scale)
        if len(held) > 1 or _reruns_agree(base, before.cost, scale):
            before, baseline = _estimate(held, scale, between), baseline._replace(recent=0)
    held = [case.head]
    if case.head.value != base.value:
        held = _held(case.head, case.before_head, case.after_head, before.cost, scale)
    after = _estimate(held, scale, between)
    outcome = Outcome(*_verdict(case, scale, baseline, run, before, after))
    level = Level(before.value, before.variance, tuple(point.position for point in before.points))
    shown = base.value, case.head.value
    return conclude(outcome, case.rule, scale, baseline, level, after.value, shown)


def conclude(
    outcome: Outcome,
    rule: Rule,
    scale: Scale,
    baseline: Baseline,
    before: Level,
    after: float,
    base_and_head: tuple[float, float],
) -> Judgement:
    """A verdict with all that is said about it. `after` is the level of the head."""
    judged = ratio(outcome.origin, after)
    aside = _BY_NEIGHBOURS if are_apart(judged, ratio(*base_and_head)) else ""
    # Beyond a factor of about 1e300, the limit would overflow.
    limit = min(_single_run_limit(baseline, before.variance, is_worse=True), 700)
    detectable = limit if scale.unit else abs(math.expm1(scale.sign * limit))
    return Judgement(
        outcome.verdict,
        "; ".join(filter(None, [outcome.reason, aside, _CAVEATS[baseline.basis]])),
        level=before.value,
        baseline=before.positions,
        noise=baseline.noise * (scale.unit or before.value),
        basis=baseline.basis,
        ratio=judged,
        detectable=max(detectable, rule.smallest) if before.value else None,
    )


def _verdict(
    case: Case, scale: Scale, baseline: Baseline, run: RunMove, before: _Estimate, after: _Estimate
) -> tuple[Verdict, str, float]:
    """The verdict, its reason, and the value that the head was measured against."""
    base, rule = case.history[-1].value, case.rule
    shift, from_base = after.cost - before.cost, after.cost - scale.cost(base)
    usual = STANDS_OFF * baseline.noise
    negligible = min(usual, NOTABLE) if scale.unit is None else usual

    if after.value == base:
        return "unchanged", "", base
    # A base that stands off the level is an outlier or the start of a new level. A change must
    # hold in both cases.
    if abs(shift - from_base) > usual:
        if abs(from_base) <= negligible or not rule.matters(base, after.value):
            return "unchanged", "the base already stands off the baseline", base
        if from_base * shift <= 0 or min(abs(from_base), abs(shift)) <= baseline.reach:
            better = base if from_base > shift else before.value
            return "inconclusive", "the base stands off the baseline: rerun the base", better

    if not rule.matters(before.value, after.value):
        reason = "below the smallest change that matters" if abs(shift) > usual else ""
        return "unchanged", reason, before.value
    is_change, reason = _evidence(case, scale, baseline, run, before, after)
    if is_change and from_base * shift > 0:
        return "regression" if shift > 0 else "improvement", reason, before.value
    if abs(shift) <= negligible:
        return "unchanged", "", before.value
    if abs(from_base) <= negligible and (abs(shift) <= usual or abs(from_base) <= baseline.noise):
        return "unchanged", "", base
    return "inconclusive", reason, before.value


def _evidence(
    case: Case, scale: Scale, baseline: Baseline, run: RunMove, before: _Estimate, after: _Estimate
) -> tuple[bool, str]:
    """Whether the head has left the level, and why that is so or is in doubt."""
    head, shift = case.head, after.cost - before.cost
    size, is_worse = abs(shift), shift > 0
    clears_noise = size > baseline.reach * math.sqrt(before.variance + after.variance)
    along = max(run.size if is_worse else -run.size, 0)

    if len(after.points) > 1:
        # Neighbouring commits wander together, so many of them do not prove a tiny change.
        if clears_noise and size > min(SMALLEST_STEP, 2 * baseline.reach):
            return True, "the neighbouring commits repeat it"
    elif len(head.values) > 1:
        if clears_noise:
            agree = _reruns_agree(head, before.cost, scale)
            return agree, "a rerun repeats it" if agree else "the runs of this commit disagree"
    else:
        share = SENSITIVITY if run.is_unusual else baseline.follows_run
        explained = 0 if run.is_change else along * share
        limit = _single_run_limit(baseline, before.variance, is_worse=is_worse)
        if size - explained > limit:
            return True, BEYOND_NOISE
        if size > limit:
            return False, "the whole run moved, so it may be the machine: rerun it"

    if run.is_change and along > SMALLEST_STEP and size > along / 2:
        # Noise lifts some series past the smallest change that matters, so the run must pass it.
        if along > math.log1p(case.rule.smallest):
            return True, MOVED_TOGETHER
        return False, "most series moved together, by less than the smallest change that matters"
    if clears_noise and len(after.points) == 1:
        if is_worse and size <= baseline.recent:
            return False, "no worse than a few commits ago: rerun it"
        return False, "like the past outliers on this device: rerun it"
    return False, "noise could explain the difference"


def _single_run_limit(baseline: Baseline, variance: float, *, is_worse: bool) -> float:
    by_noise = baseline.own_reach * math.sqrt(1 + variance)
    return max(by_noise, baseline.outliers[is_worse], baseline.recent if is_worse else 0)


def _estimate(points: Sequence[Point], scale: Scale, between_commits: float) -> _Estimate:
    value = median(point.value for point in points)
    variance = variance_of_median(len(points))
    if len(points) == 1 and (runs := len(points[0].values)) > 1:
        # Reruns share a build, so they average out only the noise that they show themselves.
        within = rerun_noise(points, scale)[0]
        shown = (within / between_commits) ** 2 if within < between_commits else 1
        variance = 1 - shown * (1 - variance_of_median(runs))
    return _Estimate(value, scale.cost(value), variance, points)


def variance_of_median(count: int) -> float:
    return min(1, math.pi / 2 / count)


def _held(
    point: Point, earlier: Sequence[Point], later: Sequence[Point], level: float, scale: Scale
) -> list[Point]:
    """The point with the unbroken row of neighbours that repeat it, if they make a level."""
    cost = scale.cost(point.value)

    def repeats(neighbour: Point) -> bool:
        return abs(scale.cost(neighbour.value) - cost) < abs(cost - level) / 2

    before = list(takewhile(repeats, reversed(earlier[-NEIGHBOURS:])))
    held = [*reversed(before), point, *takewhile(repeats, later[:NEIGHBOURS])]
    return held if len(held) >= LEAST_HISTORY else [point]


def _reruns_agree(point: Point, level: float, scale: Scale) -> bool:
    """Whether most of a point's runs, and at least two, go half as far as the point does."""
    shift = scale.cost(point.value) - level
    repeats = sum((scale.cost(value) - level) * shift >= shift**2 / 2 for value in point.values)
    return repeats > max(1, len(point.values) / 2)
