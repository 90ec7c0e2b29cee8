"""Finding the steps in one series. docs/internals/detector.md explains the method."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from opwatch.analysis.detector.step_fit import Fit, fit_levels
from opwatch.analysis.detector.step_search import (
    SHORTEST_END,
    SHORTEST_MIDDLE,
    Values,
    candidate_indices,
    propose_cuts,
)

# A window holds this many points on either side of its candidate, and speaks for the middle ones.
HALF_WINDOW = 100
HALF_MIDDLE = 20
# A step at index i, and every field of it, depends only on values[i - REACH : i + REACH].
REACH = HALF_WINDOW + HALF_MIDDLE

# The evidence that a step needs, about 4.5 standard errors. It sets the rate of false alarms.
EVIDENCE_NEEDED = 20.0
# Real machines wander by less than this share of the level, however quiet they are run to run.
SMALLEST_STEP = 0.01
# They wander further for a moment, so a level that is over sooner than this must differ by more.
LASTING_POINTS = 20

# What a stretch is to its neighbours.
_Role = Literal["end", "stair", "excursion"]


@dataclass(frozen=True)
class Step:
    """A lasting change of level. Levels and noise are in the unit of the values."""

    # The first point of the new level, and the range that holds it about 99 times in 100.
    index: int
    earliest: int
    latest: int
    before: float
    after: float
    # A robust standard deviation of the points about both levels.
    noise: float


def find_steps(values: Sequence[float] | NDArray[np.float64]) -> list[Step]:
    """The steps in a series of finite values, oldest first."""
    series = np.asarray(values, dtype=np.float64)
    if not np.isfinite(series).all():
        raise ValueError("steps can be sought only in finite values")
    if len(series) < 2 * SHORTEST_END:
        return []

    @cache
    def steps_between(start: int, stop: int) -> list[Step]:
        return list(_window_steps(series[start:stop], start))

    # Each window is centred by the data near it, never by its place in the series, and each
    # index is left to its nearest candidate. That is what keeps every decision within REACH.
    candidates = candidate_indices(series)
    steps = []
    for previous, centre, following in _triples([-2 * REACH, *candidates, len(series) + 2 * REACH]):
        first = max(centre - HALF_MIDDLE, (previous + centre) // 2 + 1)
        last = min(centre + HALF_MIDDLE, (centre + following) // 2)
        window = steps_between(max(centre - HALF_WINDOW, 0), min(centre + HALF_WINDOW, len(series)))
        steps += [step for step in window if first <= step.index <= last]
    return steps


def _window_steps(window: Values, offset: int) -> Iterator[Step]:
    cuts = propose_cuts(window)
    if not cuts:
        return
    scaled, unit = _near_one(window)
    for start, fit in _prune(scaled, cuts):
        if not fit.is_drift:
            earliest, latest = fit.plausible_cuts()
            yield Step(
                index=offset + start + fit.cut,
                earliest=offset + start + earliest,
                latest=offset + start + latest,
                before=fit.before * unit,
                after=fit.after * unit,
                noise=fit.noise * unit,
            )


def _near_one(window: Values) -> tuple[Values, float]:
    """The values over a power of two, which rounds nothing and keeps their squares in range."""
    sizes = np.sort(np.abs(window[window != 0]))
    unit = math.ldexp(0.5, math.frexp(sizes[len(sizes) // 2])[1])
    limit = unit * 1e40
    return window.clip(-limit, limit) / unit, unit


def _prune(window: Values, cuts: list[int]) -> list[tuple[int, Fit]]:
    """Settle the cuts and drop the weakest until all are steps. Gives each fit with its start."""

    @cache
    def fit(start: int, cut: int, stop: int) -> Fit:
        return fit_levels(window[start:stop], cut - start)

    bounds = [0, *cuts, len(window)]
    while len(bounds) > 2:
        for i in range(1, len(bounds) - 1):
            bounds[i] = bounds[i - 1] + fit(*bounds[i - 1 : i + 2]).likeliest_cut
        weakest = _weakest([fit(*span) for span in _triples(bounds)])
        if weakest is None:
            break
        del bounds[weakest + 1]
    return [(span[0], fit(*span)) for span in _triples(bounds)]


def _weakest(fits: list[Fit]) -> int | None:
    """Which of these consecutive cuts has the least evidence, among those that are not steps."""
    roles: list[_Role] = ["end", *(_role(*pair) for pair in pairwise(fits)), "end"]
    failing = [
        i
        for i, fit in enumerate(fits)
        if fit.evidence <= EVIDENCE_NEEDED or not _matters(fit, roles[i : i + 2])
    ]
    return min(failing, key=lambda i: fits[i].evidence, default=None)


def _role(into: Fit, out_of: Fit) -> _Role:
    """A stair lies between the levels beside it, so it cannot be a run of outliers."""
    return "stair" if (into.after > into.before) == (out_of.after > out_of.before) else "excursion"


def _matters(fit: Fit, roles: list[_Role]) -> bool:
    """Whether both levels last long enough, and lie far enough apart, to be called levels."""
    smallest = SMALLEST_STEP
    for points, role in zip(fit.support, roles, strict=True):
        if points < (SHORTEST_MIDDLE if role == "excursion" else SHORTEST_END):
            return False
        if role != "end":
            smallest = max(smallest, SMALLEST_STEP * math.sqrt(LASTING_POINTS / points))
    return fit.size > smallest * fit.level


def _triples(bounds: list[int]) -> Iterator[tuple[int, int, int]]:
    return zip(bounds, bounds[1:], bounds[2:], strict=False)
