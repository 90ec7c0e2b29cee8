"""Order statistics of many series at once. Each row is a series, and NaN marks a missing point."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

# A rolling median copies each row many times over, so it takes this many rows at a time.
_BATCH = 1000


def count(values: Floats) -> Ints:
    # Along a short axis, `sum` takes several times as long.
    counts: Ints = values.shape[-1] - np.einsum("...i->...", np.isnan(values), dtype=np.int64)
    return counts


def quantile(values: Floats, share: float = 0.5) -> Floats:
    """Along the last axis. It is many times faster than np.nanquantile, and never warns."""
    ordered = np.sort(values).ravel()
    counts = count(values)
    starts = np.arange(0, ordered.size, values.shape[-1]).reshape(counts.shape)
    rank = np.maximum(counts - 1, 0) * share
    below = rank.astype(np.int64)
    low, high = ordered[starts + below], ordered[starts + below + (rank > below)]
    quantiles: Floats = low + (high - low) * (rank - below)
    return quantiles


def median(values: Floats) -> Floats:
    """Of each row, equal to `statistics.median` in the last bit too."""
    ordered, counts, rows = np.sort(values), count(values), np.arange(len(values))
    medians: Floats = ordered[rows, (counts - 1) // 2] / 2 + ordered[rows, counts // 2] / 2
    return medians


def rolling_median(values: Floats, radius: int) -> Floats:
    """The median of each point and `radius` neighbours on both sides. Steps stay sharp in it."""
    padded = np.full((len(values), values.shape[1] + 2 * radius), np.nan)
    padded[:, radius:-radius] = values
    if radius == 1:
        return _median_of_three(padded[:, :-2], values, padded[:, 2:])
    windows = sliding_window_view(padded, 2 * radius + 1, axis=1)
    medians = [quantile(windows[row : row + _BATCH]) for row in range(0, len(values), _BATCH)]
    return np.where(np.isnan(values), np.nan, np.concatenate(medians))


def _median_of_three(left: Floats, middle: Floats, right: Floats) -> Floats:
    """Several times quicker than sorting. Either neighbour may be missing."""
    low, high = np.fmin(left, right), np.fmax(left, right)
    first, last = np.fmin(middle, low), np.fmax(middle, high)
    of_two = np.where(np.isnan(middle), np.nan, first + (last - first) / 2)
    return np.where(np.isnan(left) | np.isnan(right), of_two, middle.clip(low, high))


def by_commit(values: Floats, positions: Ints, width: int) -> tuple[Floats, Ints]:
    """The values with one row for each of the newest `width` commits, and those commits."""
    measured = ~np.isnan(values)
    commits = np.unique(positions[measured])[-width:]
    measured &= positions >= commits[0]
    aligned = np.full((len(commits), len(values)), np.nan)
    aligned[commits.searchsorted(positions[measured]), measured.nonzero()[0]] = values[measured]
    return aligned, commits
