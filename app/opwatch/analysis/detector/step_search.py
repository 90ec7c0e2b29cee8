"""Where steps may be, going mostly by how the values are ordered, which outliers cannot upset."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from opwatch.analysis.detector.ragged import Flags, Indices, Rows, Values

# The most points that are searched for cuts together.
LONGEST_WINDOW = 200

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


def candidate_indices(series: Sequence[Values]) -> list[list[int]]:
    """The indices around which to look for steps: both ends, and wherever the order is unusual.

    Whether an index is one depends on `FAR + CANDIDATE_SPACING + 2` points on either side. The
    sums are of integers, so that no rounding carries over from further away.
    """
    rows, flat = Rows.joining(series)
    values, places = rows.spaced(flat, FAR)
    near, far = _balances(values)
    compared = np.ones(len(values))
    compared[places] += np.minimum(rows.columns, FAR)
    compared[places] += np.minimum(rows.repeat(rows.lengths - 1) - rows.columns, FAR)
    sharp, faint, brief = _shift(near, NEAR), _shift(far, FAR), _extremity(far / compared)
    # The sharper the sign of a step, the better it places it, so it outranks the others.
    priority = np.where(faint > LONG_RANGE_THRESHOLD, faint, 0)
    priority = np.where(brief > SHORT_RANGE_THRESHOLD, brief + 100, priority)
    priority = np.where(sharp > SHORT_RANGE_THRESHOLD, sharp + 200, priority)
    priority[_clear_gaps(values)] = 300
    priority[np.isnan(values)] = 0
    highest = running(np.maximum, priority, 2 * CANDIDATE_SPACING + 1)[places - CANDIDATE_SPACING]
    own = priority[places]
    peaks = rows.where((own == highest) & (own > priority[places - 1]))
    return [sorted({0, *inner, len(row)}) for inner, row in zip(peaks, series, strict=True)]


def _balances(values: Values) -> tuple[NDArray[np.int8], NDArray[np.int8]]:
    """How many more of each point's near and far neighbours lie above it than below it."""
    far = np.zeros(len(values), np.int8)
    for distance in range(1, FAR + 1):
        earlier, later = values[:-distance], values[distance:]
        signs = (later > earlier).view(np.int8) - (later < earlier).view(np.int8)
        far[:-distance] += signs
        far[distance:] -= signs
        if distance == NEAR:
            near = far.copy()
    return near, far


def _clear_gaps(values: Values) -> Flags:
    """Whether there is a clear gap between the few points before an index and the few from it on.

    Ranks cannot tell such a gap from a near miss, and so lose steps that crowd together.
    """
    width = SHORTEST_MIDDLE
    # Halved, so that no difference overflows.
    low, high = running(np.minimum, values, width) / 2, running(np.maximum, values, width) / 2
    gap = np.maximum(low[width:] - high[:-width], low[:-width] - high[width:])
    scatter = high - low
    is_clear = np.zeros(len(values), np.bool_)
    is_clear[width : 1 - width] = gap > np.maximum(scatter[width:], scatter[:-width]) / 2
    return is_clear


def running(extreme: np.ufunc, values: Values, width: int) -> Values:
    """The least or greatest of every `width` consecutive values."""
    covered = 1
    while covered < width:
        shift = min(covered, width - covered)
        values = extreme(values[:-shift], values[shift:])
        covered += shift
    return values


def _shift(balance: NDArray[np.int8], radius: int) -> Values:
    """How far the pairs that straddle each index agree on a direction, in standard deviations."""
    # A pair that lies wholly before the index is counted from both of its ends, and cancels.
    straddling = np.cumsum(balance, dtype=np.int32) - balance
    deviations: Values = np.abs(straddling) / math.sqrt(2 * (radius + 0.5) ** 3 / 9)
    return deviations


def _extremity(ranks: Values) -> Values:
    """How far the few points about each index stand out together, in standard deviations."""
    sums = np.convolve(np.rint(1000 * ranks), np.ones(SHORTEST_MIDDLE), "same")
    return np.abs(sums) / (1000 * math.sqrt(SHORTEST_MIDDLE / 3))


def propose_cuts(windows: Sequence[Values]) -> list[list[int]]:
    """Where to cut each window, erring towards too many cuts."""
    rows, flat = Rows.joining(windows)
    values, places = rows.spaced(flat, SHORTEST_MIDDLE)
    is_cut = _clear_gaps(values)[places]
    # Circular binary segmentation (Olshen and others, 2004) of the ranks.
    parts = list(zip(rows.starts.tolist(), rows.stops.tolist(), strict=True))
    while parts := [(start, stop) for start, stop in parts if stop - start >= 2 * SHORTEST_END]:
        best = _best_cuts(*Rows.joining([flat[start:stop] for start, stop in parts]))
        bounds = [
            [start, *(start + cut for cut in cuts), stop]
            for (start, stop), cuts in zip(parts, best, strict=True)
            if cuts
        ]
        is_cut[[cut for part in bounds for cut in part[1:-1]]] = True
        parts = [pair for part in bounds for pair in pairwise(part)]
    return rows.where(is_cut)


def _best_cuts(rows: Rows, values: Values) -> list[list[int]]:
    """For each row the one cut, or the two ends of an excursion, that explain enough of it."""
    scores, sizes = normal_scores(rows, values, values.argsort()), rows.lengths
    correlation = rows.sum_of_neighbours(scores)
    # Column i has the total before index i + SHORTEST_END, and NaN where no cut may be.
    totals = rows.table(scores, 0).cumsum(axis=1)[:, SHORTEST_END - 1 : -SHORTEST_END]
    cuts = np.arange(totals.shape[1]) + SHORTEST_END
    totals[cuts > sizes[:, None] - SHORTEST_END] = np.nan

    def gain(share: Values, extra: float) -> Values:
        # Correlated noise would be cut to shreds, only for every cut to be tested and dropped.
        factor = 1 + ((correlation - share) / (1 - share)).clip(0, MOST_EXTRA_PENALTY)
        gains: Values = -sizes * np.log1p(-share) - (2 * np.log(sizes) + extra) * factor
        return gains

    def weights(lengths: Indices | int, size: Indices) -> Values:
        return size / np.maximum(lengths * (size - lengths), 1)

    cut, by_cut = _highest(totals**2 * weights(cuts, sizes[:, None]))
    start, length, by_excursion = cut, np.zeros_like(cut), by_cut
    for tried in (tried for tried in EXCURSION_LENGTHS if tried < totals.shape[1]):
        where, squares = _highest((totals[:, tried:] - totals[:, :-tried]) ** 2)
        share = squares * weights(tried, sizes)
        is_better = share > by_excursion
        start, length = np.where(is_better, where, start), np.where(is_better, tried, length)
        by_excursion = np.maximum(share, by_excursion)
    choices = (
        gain(by_cut, CUT_PENALTY),
        gain(by_excursion, EXCURSION_PENALTY),
        *(cuts[cut], cuts[start], cuts[start] + length),
    )
    return [
        [] if max(one, two) <= 0 else [only] if one >= two else [first, second]
        for one, two, only, first, second in zip(*(c.tolist() for c in choices), strict=True)
    ]


def _highest(table: Values) -> tuple[Indices, Values]:
    """The column and the value of each row's highest number. NaN counts as 0."""
    table = np.fmax(table, 0)
    columns = table.argmax(axis=1)
    return columns, table[np.arange(len(table)), columns]


def normal_scores(rows: Rows, values: Values, order: Indices) -> Values:
    """Ranks spaced like a normal sample, whose squares sum to 1. Tied values share their mean.

    `order` sorts all the values.
    """
    order = rows.order_in_rows(order)
    ordered = values[order]
    # The rank of each value in order, as an index into the totals for its row's length.
    ranks = rows.columns + rows.repeat(rows.lengths * (LONGEST_WINDOW + 1))
    is_first = np.ones(len(values) + 1, np.bool_)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:-1])
    is_first[rows.starts] = True
    firsts = is_first.nonzero()[0]
    below, ties = ranks[firsts[:-1]], firsts[1:] - firsts[:-1]
    totals = _score_totals()
    scores = np.empty_like(values)
    scores[order] = ((totals[below + ties] - totals[below]) / ties).repeat(ties)
    return scores


@cache
def _score_totals() -> Values:
    """For each length of a row, the running totals of its scores, as one flat table."""
    totals = np.zeros((LONGEST_WINDOW + 1, LONGEST_WINDOW + 1))
    quantile = NormalDist().inv_cdf
    for size in range(2, LONGEST_WINDOW + 1):
        scores = np.array([quantile((rank + 0.5) / size) for rank in range(size)])
        totals[size, 1 : size + 1] = np.cumsum(scores / np.linalg.norm(scores))
    return totals.ravel()
