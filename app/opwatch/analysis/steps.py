"""Finding the steps in one series."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

REACH = 120
"""A step at index i, and every field of it, depends only on `values[i - REACH : i + REACH]`."""


@dataclass(frozen=True)
class Step:
    """A lasting change of level. Levels and noise are in the unit of the values."""

    index: int
    earliest: int
    latest: int
    before: float
    after: float
    noise: float


def find_steps(values: Sequence[float] | NDArray[np.float64]) -> list[Step]:
    """The steps of a series, oldest first."""
    series = np.asarray(values, dtype=np.float64)
    steps = []
    for i in range(3, len(series) - 2):
        left, right = series[max(i - 5, 0) : i], series[i : i + 5]
        gap = max(right.min() - left.max(), left.min() - right.max())
        if gap > 0:
            noise = float(np.median(np.abs(np.diff(series[max(i - 20, 0) : i + 20]))))
            if gap > 2 * noise:
                steps.append(Step(i, i, i, float(np.median(left)), float(np.median(right)), noise))
    return steps
