"""The noise around each point of a stretch, and the single points that stand out of it."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from opwatch.analysis.detector.drifts import median_of_five
from opwatch.analysis.detector.ragged import Values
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
    if len(differences) > SURROUNDINGS:
        # The same as np.pad, which takes as long as all the rest.
        start, end = differences[SURROUNDINGS:0:-1], differences[-2 : -SURROUNDINGS - 2 : -1]
        padded = np.concatenate((start, differences, end))
    else:
        padded = np.pad(differences, SURROUNDINGS, mode="reflect")
    windows = as_strided(padded, (len(values), 2 * SURROUNDINGS), padded.strides * 2)
    # The median difference of Gaussian neighbours is 0.95 standard deviations.
    noise: Values = np.sort(windows)[:, SURROUNDINGS] / 0.95
    return noise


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
