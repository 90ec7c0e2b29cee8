"""Where steps may be, going mostly by how the values are ordered, which outliers cannot upset."""

import math
from functools import cache
from itertools import pairwise
from statistics import NormalDist

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Values = NDArray[np.float64]

# A level needs this many points at either end of a series, and this many to go and come back.
SHORTEST_END = 3
SHORTEST_MIDDLE = 5

# Each point is compared with this many neighbours on either side.
NEAR = 12
FAR = 50
# In standard deviations. Lower values examine more windows, and find next to nothing more.
LONG_RANGE_THRESHOLD = 3.0
SHORT_RANGE_THRESHOLD = 3.3
CANDIDATE_SPACING = 10

# A stretch that leaves the level and returns can hide from every single cut, so these are tried.
EXCURSION_LENGTHS = (5, 7, 10, 14, 20, 28)
# Added to Schwarz's penalty. Both are generous, because every cut is tested afterwards.
CUT_PENALTY = 2.0
EXCURSION_PENALTY = 5.0
# Other steps look like correlation too, so it raises the penalty by this share at most.
MOST_EXTRA_PENALTY = 0.5


def candidate_indices(values: Values) -> list[int]:
    """The indices around which to look for steps: both ends, and wherever the order is unusual.

    Whether an index is one depends on `FAR + CANDIDATE_SPACING + 2` points on either side. The
    sums are of integers, so that no rounding carries over from further away.
    """
    size = len(values)
    neighbours = sliding_window_view(_padded(values, FAR, math.nan), 2 * FAR + 1)
    column = values[:, None]
    signs = (neighbours > column).view(np.int8) - (neighbours < column).view(np.int8)
    near = signs[:, FAR - NEAR : FAR + NEAR + 1].sum(axis=1, dtype=np.int8)
    far = signs.sum(axis=1, dtype=np.int8)
    sharp, faint, brief = _shift(near, NEAR), _shift(far, FAR), _extremity(far)
    # The sharper the sign of a step, the better it places it, so it outranks the others.
    priority = np.where(faint > LONG_RANGE_THRESHOLD, faint, 0)
    priority = np.where(brief > SHORT_RANGE_THRESHOLD, brief + 100, priority)
    priority = np.where(sharp > SHORT_RANGE_THRESHOLD, sharp + 200, priority)
    priority[_clear_gaps(values)] = 300
    padded = _padded(priority, CANDIDATE_SPACING, 0)
    highest = _running(np.maximum, padded, 2 * CANDIDATE_SPACING + 1)
    peaks = np.flatnonzero((priority == highest) & (np.diff(priority, prepend=0) > 0))
    return sorted({0, *peaks.tolist(), size})


def _clear_gaps(values: Values) -> NDArray[np.intp]:
    """The indices with a clear gap between the few points before and the few from there on.

    Ranks cannot tell such a gap from a near miss, and so lose steps that crowd together.
    """
    width = SHORTEST_MIDDLE
    # Halved, so that no difference overflows.
    low, high = _running(np.minimum, values, width) / 2, _running(np.maximum, values, width) / 2
    gap = np.maximum(low[width:] - high[:-width], low[:-width] - high[width:])
    scatter = high - low
    return np.flatnonzero(gap > np.maximum(scatter[width:], scatter[:-width]) / 2) + width


def _running(extreme: np.ufunc, values: Values, width: int) -> Values:
    """The least or greatest of every `width` consecutive values."""
    covered = 1
    while covered < width:
        shift = min(covered, width - covered)
        values = extreme(values[:-shift], values[shift:])
        covered += shift
    return values


def _padded(values: Values, width: int, filler: float) -> Values:
    margin = np.full(width, filler)
    return np.concatenate((margin, values, margin))


def _shift(balance: NDArray[np.int8], radius: int) -> Values:
    """How far the pairs that straddle each index agree on a direction, in standard deviations."""
    # A pair that lies wholly before the index is counted from both of its ends, and cancels.
    straddling = np.cumsum(balance, dtype=np.float64) - balance
    return np.abs(straddling) / math.sqrt(2 * (radius + 0.5) ** 3 / 9)


def _extremity(balance: NDArray[np.int8]) -> Values:
    """How far the few points about each index stand out together, in standard deviations."""
    index = np.arange(len(balance))
    compared = np.minimum(index, FAR) + np.minimum(index[::-1], FAR) + 1
    ranks = _padded(np.rint(1000 * (balance / compared)), SHORTEST_MIDDLE // 2, 0)
    sums = np.convolve(ranks, np.ones(SHORTEST_MIDDLE), "valid")
    return np.abs(sums) / (1000 * math.sqrt(SHORTEST_MIDDLE / 3))


def propose_cuts(values: Values) -> list[int]:
    """Where to cut a window, erring towards too many cuts."""
    return sorted({*_cuts_by_rank(values), *_clear_gaps(values).tolist()})


def _cuts_by_rank(values: Values) -> list[int]:
    """Circular binary segmentation (Olshen and others, 2004) of the ranks."""
    cuts = _best_cuts(values)
    if not cuts:
        return []
    for start, stop in pairwise([0, *cuts, len(values)]):
        cuts += [start + cut for cut in _cuts_by_rank(values[start:stop])]
    return cuts


def _best_cuts(values: Values) -> list[int]:
    """The one cut, or the two ends of an excursion, that explain enough of the ranks."""
    size = len(values)
    if size < 2 * SHORTEST_END:
        return []
    scores = normal_scores(values)
    totals = np.zeros(size + 1)
    np.cumsum(scores, out=totals[1:])
    correlation = float(scores[1:] @ scores[:-1])
    starts, stops, weights = _stretches(size)
    explained = (totals[stops] - totals[starts]) ** 2 * weights

    def gain(choice: np.intp) -> float:
        penalty = 2 * math.log(size) + (EXCURSION_PENALTY if starts[choice] else CUT_PENALTY)
        share = float(explained[choice])
        # Correlated noise would be cut to shreds, only for every cut to be tested and dropped.
        penalty_factor = 1 + min(max((correlation - share) / (1 - share), 0), MOST_EXTRA_PENALTY)
        return -size * math.log1p(-share) - penalty * penalty_factor

    best_single = explained[: size - 2 * SHORTEST_END + 1].argmax()
    best = max(best_single, explained.argmax(), key=gain)
    return [int(cut) for cut in (starts[best], stops[best]) if cut] if gain(best) > 0 else []


@cache
def _stretches(size: int) -> tuple[NDArray[np.intp], NDArray[np.intp], Values]:
    """The starts, stops and weights of the stretches to try, those that start at 0 first."""
    last = size - SHORTEST_END
    spans = [(0, stop) for stop in range(SHORTEST_END, last + 1)]
    for length in EXCURSION_LENGTHS:
        spans += [(start, start + length) for start in range(SHORTEST_END, last - length + 1)]
    starts, stops = np.array(spans).T.copy()
    lengths = stops - starts
    return starts, stops, size / (lengths * (size - lengths))


def normal_scores(values: Values) -> Values:
    """Ranks spaced like a normal sample, whose squares sum to 1. Tied values share their mean."""
    ordered = np.sort(values)
    below, through = ordered.searchsorted(values), ordered.searchsorted(values, "right")
    totals = _score_totals(len(values))
    return (totals[through] - totals[below]) / (through - below)


@cache
def _score_totals(size: int) -> Values:
    scores = np.array([NormalDist().inv_cdf((rank + 0.5) / size) for rank in range(size)])
    return np.concatenate(([0.0], np.cumsum(scores / np.linalg.norm(scores))))
