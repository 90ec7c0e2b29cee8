"""Choosing the few points of a long series that draw the same picture as all of them."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from opwatch.analysis.model import Point

# A stretch keeps its first, last, lowest and highest value.
_KEPT_OF_A_STRETCH = 4


def thin(points: Sequence[Point], most: int, steps: Collection[int] = ()) -> list[Point]:
    """About `most` points, in order. Nothing is averaged, so a spike keeps its height."""
    positions = np.array([point.position for point in points], dtype=np.int64)
    values = np.array([point.value for point in points])
    statuses = np.array([point.status for point in points])
    return [points[index] for index in kept_indices(positions, values, statuses, most, steps)]


def kept_indices(
    positions: NDArray[np.int64],
    values: NDArray[np.float64],
    statuses: NDArray[np.generic],
    most: int,
    steps: Collection[int],
) -> list[int]:
    """`thin`, for points that are given as columns. A point without a value has NaN.

    The points on both sides of each position in `steps` stay too, as does one point of each status
    in every stretch.
    """
    count = len(positions)
    if count <= most:
        return list(range(count))
    length = -(-count * _KEPT_OF_A_STRETCH // most)
    at_steps = np.flatnonzero(np.isin(positions, list(steps)))
    kept = {0, *at_steps.tolist(), *np.maximum(at_steps - 1, 0).tolist()}
    for start in range(0, count, length):
        stretch = slice(start, start + length)
        last_of_status = {status: at for at, status in enumerate(statuses[stretch].tolist(), start)}
        kept.update(last_of_status.values())
        if len(valued := start + np.flatnonzero(~np.isnan(values[stretch]))):
            lowest, highest = int(values[valued].argmin()), int(values[valued].argmax())
            kept.update(valued[[0, -1, lowest, highest]].tolist())
    return sorted(kept)
