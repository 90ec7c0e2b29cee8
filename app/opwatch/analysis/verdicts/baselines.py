"""What a series' history says to expect of its next point: a level, noise and outliers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from statistics import NormalDist, fmean, median, stdev

from opwatch.analysis.detector.steps import find_steps
from opwatch.analysis.model import Point
from opwatch_agent.wire.answers import Basis

BASELINE = 30
"""The most points that make a level."""
FALSE_ALARMS = 0.003
"""The chance that Gaussian noise alone makes a regression of any of the series tested together."""
FEWEST_TESTED = 200
"""Fewer series count as this many, so that a run and a whole commit are judged alike."""
STANDS_OFF = 3.0
"""A value this many times the noise from a level is not at that level."""
OUTLIER = 4.0
"""A point this many times the noise from its level is an outlier, and no part of the noise."""
TAIL = 2.5
"""A series has a long tail if it has an outlier, or two points this far out on one side."""
TAIL_GROWTH = 0.15
"""In a long tail records keep falling: by as much again, but by no more than this share."""
SETTLED = 5
"""A level of fewer points than this, none of them rerun, may itself be an excursion."""
ENOUGH_HISTORY = 8
"""With fewer points the noise comes from the samples, if there are any."""
LEAST_HISTORY = 5
"""With fewer points and no samples the noise is assumed."""
LEAST_RERUNS = 4
"""With little history, this many reruns of any of its commits or of the head show the noise."""
LEAST_SAMPLE_NOISE = 0.015
"""Samples understate the noise between runs, so it is taken to be at least this share."""
ASSUMED_NOISE = 0.065
"""The noise, as a share, of a series with neither history nor samples."""
LARGEST_TICK = 0.075
"""In a mostly constant series, a smallest deviation up to this share is the timer's tick."""
DETERMINISTIC = 20
"""With fewer equal points than this, a timer's tick may just not have shown yet."""
ROUNDING = 1e-9
"""Values that differ by less than this share are equal."""


@dataclass(frozen=True)
class Baseline:
    """Distances are differences of logarithms if `relative`, and otherwise in the series' unit."""

    points: Sequence[Point]
    level: float
    relative: bool
    basis: Basis
    noise: float
    # The least distance that noise does not explain.
    limit: float
    # How far a single run may stray below and above, going by past outliers. Both are positive.
    strays: tuple[float, float]
    # The level before this one, until this one has settled.
    former: float | None

    def distance(self, value: float, origin: float | None = None) -> float:
        """How far a value lies above `origin`, which defaults to the level."""
        origin = self.level if origin is None else origin
        return math.log(value) - math.log(origin) if self.relative else value - origin

    def stands_off(self, value: float, origin: float | None = None) -> bool:
        return abs(self.distance(value, origin)) > STANDS_OFF * self.noise

    def has_strayed(self, distance: float) -> bool:
        return abs(distance) <= self.strays[distance > 0]

    def was_just_there(self, value: float) -> bool:
        """Whether the value goes toward the former level, and no further."""
        if self.former is None:
            return False
        overshoots = self.distance(value, self.former) * self.distance(value) > 0
        return not (overshoots and self.stands_off(value, self.former))

    def is_repeated(self, values: Sequence[float]) -> bool:
        """Whether most of these values, and at least two, leave the level the same way."""
        distance = self.distance(median(values))
        repeats = sum(
            self.stands_off(value) and self.distance(value) * distance >= distance**2 / 2
            for value in values
        )
        return repeats > max(1, len(values) / 2)


def baseline_for(history: Sequence[Point], head: Point) -> Baseline:
    """The baseline that ends at the last of `history`, whose points all have values."""
    relative = all(
        value > 0 for point in (*history, head) for value in (point.value, *point.values)
    )
    starts = [0, *(step.index for step in find_steps([point.value for point in history]))]
    baseline = _measure(history, starts, head, relative)

    # The last points may be a step too young for the detector. They are no evidence of noise.
    young = _trailing_departure(history, starts[-1], baseline)
    if young == len(history):
        return baseline
    earlier = _measure(history[:young], starts, head, relative)
    values = [value for point in history[young:] for value in point.values]
    distance = earlier.distance(median(values))
    is_step = (
        abs(distance) > earlier.limit
        and earlier.is_repeated(values)
        and (len(values) > len(history) - young or not earlier.has_strayed(distance))
    )
    return _measure(history, [*starts, young], head, relative) if is_step else earlier


def _trailing_departure(history: Sequence[Point], start: int, baseline: Baseline) -> int:
    """The index from which every point stands off the level as the last one does."""
    last = baseline.distance(history[-1].value)
    index = len(history)
    while index > start + 1:
        value = history[index - 1].value
        if not baseline.stands_off(value) or baseline.distance(value) / (last or math.inf) < 0.5:
            break
        index -= 1
    return index


def _measure(history: Sequence[Point], starts: list[int], head: Point, relative: bool) -> Baseline:
    scaled = [math.log(point.value) if relative else point.value for point in history]
    residuals = []
    for start, end in pairwise([*starts, len(scaled)]):
        middle = median(scaled[start:end])
        residuals += [value - middle for value in scaled[start:end]]
    points = history[starts[-1] :][-BASELINE:]
    level = median(point.value for point in points)
    unit = 1.0 if relative else abs(level)
    chance = FALSE_ALARMS / max(head.tested, FEWEST_TESTED)
    spreads = [point.spread for point in (*points, head) if point.spread is not None]
    freedom = len(history) - len(starts)

    basis: Basis
    if freedom + 1 >= (ENOUGH_HISTORY if spreads else LEAST_HISTORY):
        basis = "history"
        noise, freedom = _noise(residuals, len(starts), unit)
        if noise == 0 and spreads:
            noise = unit * median(spreads) / math.sqrt(max(head.samples, 1))
        multiple = _student(freedom, chance)
    else:
        basis = "samples" if spreads else "none"
        share = max(median(spreads), LEAST_SAMPLE_NOISE) if spreads else ASSUMED_NOISE
        # A few points can show that the noise is large, though not that it is small.
        noise = max(share * unit, 2 * stdev(residuals) if freedom else 0)
        multiple = -NormalDist().inv_cdf(chance)
    noise = max(noise, ROUNDING * unit)

    # The level is uncertain too: the variance of a median is π/2 times that of a mean.
    limit = multiple * noise * math.sqrt(1 + min(1, math.pi / 2 / len(points)))
    if len(history) < DETERMINISTIC and not any(residuals):
        limit = max(limit, LARGEST_TICK * unit)
    if basis != "history" and (shown := _from_reruns(points, head, relative, unit, chance)):
        rerun_noise, rerun_limit = shown
        if rerun_limit < limit or rerun_noise > noise:
            basis, noise, limit = "history", rerun_noise, rerun_limit
    lone = [r for r, point in zip(residuals, history, strict=True) if len(point.values) < 2]
    strays = (_stray([-residual for residual in lone], noise, unit), _stray(lone, noise, unit))
    former = None
    if len(starts) > 1 and len(points) < SETTLED and all(len(p.values) < 2 for p in points):
        former = median(point.value for point in history[starts[-2] : starts[-1]][-SETTLED:])
    return Baseline(points, level, relative, basis, noise, limit, strays, former)


def _from_reruns(
    points: Sequence[Point], head: Point, relative: bool, unit: float, chance: float
) -> tuple[float, float] | None:
    """The noise and the limit, from how the runs of each commit differ from each other."""
    groups = [[math.log(v) if relative else v for v in point.values] for point in (*points, head)]
    freedom = sum(len(group) - 1 for group in groups)
    if freedom < LEAST_RERUNS:
        return None
    within = math.hypot(*(value - fmean(group) for group in groups for value in group))
    between = stdev(map(median, groups[:-1])) if len(points) > 1 else 0.0
    # Reruns share a build, so they too understate the noise between commits.
    noise = max(within / math.sqrt(freedom), between, LEAST_SAMPLE_NOISE * unit)
    counts = (sum(len(point.values) for point in points), len(head.values))
    uncertainty = math.sqrt(sum(min(1, math.pi / 2 / count) for count in counts))
    return (noise, _student(freedom, chance) * noise * uncertainty) if noise else None


def _stray(residuals: list[float], noise: float, unit: float) -> float:
    tail = [residual for residual in residuals if residual > TAIL * noise]
    record = max(tail, default=0.0)
    if len(tail) < 2 and record <= OUTLIER * noise:
        return 0.0
    slack = STANDS_OFF * noise
    return record + max(slack, min(record + slack, TAIL_GROWTH * unit))


def _noise(residuals: list[float], levels: int, unit: float) -> tuple[float, int]:
    """The standard deviation without the outliers, and its degrees of freedom."""
    sizes = sorted(map(abs, residuals))
    # Three quarters of Gaussian noise lie within 1.15 standard deviations.
    rough = sizes[len(sizes) * 3 // 4] / 1.15
    kept = [size for size in sizes if size <= OUTLIER * rough]
    freedom = max(len(kept) - levels, 1)
    noise = math.hypot(*kept) / math.sqrt(freedom)
    if noise == 0:
        tick = next((size for size in sizes if size > 0), 0.0)
        noise = tick / STANDS_OFF if tick <= LARGEST_TICK * unit else 0.0
    return noise, freedom


@lru_cache(maxsize=4096)
def _student(freedom: int, chance: float) -> float:
    # SciPy is slow to import, and most commands judge nothing.
    from scipy.special import stdtrit

    return -float(stdtrit(freedom, chance))
