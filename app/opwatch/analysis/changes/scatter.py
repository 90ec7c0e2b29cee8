"""The noise around each point of a stretch, and the single points that stand out of it."""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import as_strided

from opwatch.analysis.detector.drifts import median_of_five
from opwatch.analysis.detector.ragged import Indices, Values
from opwatch.analysis.model import Rule

SURROUNDINGS = 20
"""How many points on each side give the local noise, and show whether a level is rare."""
EXCURSION = 5.0
"""An excursion leaves the level by this many times the local noise."""


def local_noise(values: Values) -> Values:
    """The noise around each point, from differences of neighbours, which steps hardly disturb."""
    differences = np.abs(values[1:] - values[:-1])
    if len(differences) < 3:
        return np.zeros(len(values))
    padded = differences.take(_mirrored(len(differences)))
    windows = as_strided(padded, (len(values), 2 * SURROUNDINGS), padded.strides * 2)
    # The median difference of Gaussian neighbours is 0.95 standard deviations.
    noise: Values = np.sort(windows)[:, SURROUNDINGS] / 0.95
    return noise


@lru_cache(maxsize=64)
def _mirrored(count: int) -> Indices:
    """The indices of values that go on as their mirror image at both ends. np.pad is slow."""
    return np.pad(np.arange(count), SURROUNDINGS, mode="reflect")


def excursions(values: Values, noise: Values, rule: Rule) -> list[int]:
    """The points that lie far from the five before and the five after, which agree."""
    sides = median_of_five(np.concatenate((values[:1].repeat(5), values, values[-1:].repeat(5))))
    before, after = sides[: len(values)], sides[-len(values) :]
    size = np.minimum(np.abs(values - before), np.abs(values - after))
    least = np.maximum(EXCURSION * noise, rule.smallest * np.abs(before))
    indices: list[int] = (
        ((size > least) & (np.abs(after - before) < size / 2)).nonzero()[0].tolist()
    )
    return indices
