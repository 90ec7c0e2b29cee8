"""Finding where a series keeps flipping between two levels that it holds for a few points each.

To the detector that is noise with two modes. But chance does not make every hold last.
"""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np

from opwatch.analysis.changes.outcomes import FLIPS
from opwatch.analysis.detector.ragged import Values
from opwatch.analysis.detector.steps import Step
from opwatch.analysis.verdicts.baselines import LARGEST_TICK

CLEAR = 5.0
"""A hold ends where the next point is this many times the local noise away."""
LEAST_SHARE = 0.02
"""Real machines wander by this share, so a flip is larger."""
EVIDENCE = 16
"""Two modes give n holds of at least m points with a chance of at most 1 in 2 ** (n * (m - 1))."""
WINDOW = 100
"""The most points that the holds behind one change cover."""


class _Hold(NamedTuple):
    start: int
    stop: int
    level: float


def held_flips(values: Values, noise: Values) -> dict[int, Step]:
    """By index, each flip between holds that are too many and too long for chance."""
    cuts = [0, *_cuts(values, noise), len(values)]
    if len(cuts) < FLIPS + 2:
        return {}
    # Most cuts are at outliers, which hold for one point, and so prove nothing.
    lasts = [stop - start > 1 for start, stop in pairwise(cuts)]
    firsts = [first for first in range(len(lasts) - FLIPS) if all(lasts[first : first + FLIPS + 1])]
    if not firsts:
        return {}
    holds = [
        _Hold(start, stop, median(values[start:stop].tolist())) for start, stop in pairwise(cuts)
    ]
    flips = {}
    for first in firsts:
        for old, new in pairwise(_convincing(holds[first : first + EVIDENCE])):
            at = new.start
            flips[at] = Step(at, at, at, old.level, new.level, noise.item(at))
    return flips


def _cuts(values: Values, noise: Values) -> list[int]:
    sizes, levels = np.abs(values[1:] - values[:-1]), np.abs(values)
    least = np.where(noise[1:], LEAST_SHARE, LARGEST_TICK) * np.minimum(levels[1:], levels[:-1])
    cuts: list[int] = ((sizes > np.maximum(CLEAR * noise[1:], least)).nonzero()[0] + 1).tolist()
    return cuts


def _convincing(holds: Sequence[_Hold]) -> Sequence[_Hold]:
    """The fewest of the first holds that prove flipping, or none."""
    near = abs(holds[1].level - holds[0].level) / 5
    shortest = WINDOW
    for index, hold in enumerate(holds):
        shortest = min(shortest, hold.stop - hold.start)
        strays = abs(hold.level - holds[index % 2].level) >= near
        if shortest < 2 or strays or hold.stop - holds[0].start > WINDOW:
            break
        if index >= FLIPS and (index + 1) * (shortest - 1) >= EVIDENCE:
            return holds[: index + 1]
    return []
