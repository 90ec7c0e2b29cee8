"""Finding drift: a level that moves steadily over many points, with no step to account for it.

A window is *sloping* if a straight line through its logarithms rises or falls far, does so in both
halves, fits as well as the noise allows, and hides no abrupt jump. A drift is a run of such
windows.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from opwatch.analysis.detector.ragged import Indices, Rows, Values

# By a window's width, how many times its scatter the line must move. Short ones need more,
# because wandering noise looks straight for a while.
WINDOWS = {24: 18.0, 48: 11.0, 80: 7.5, 112: 6.0}
# The least that the line moves within a window, as a logarithm.
SMALLEST_DRIFT = 0.03
# Each half of a window has at least this share of the line's slope. A step leaves one half flat.
HALF_SHARE = 0.5
# Points are smoothed by the median of this many, which removes outliers and keeps steps sharp.
SMOOTHING = 5
# In standard deviations of the noise: the most scatter of the smoothed points about the line,
# which is 0.55 for independent noise, and the largest jump between them.
MOST_SCATTER = 0.95
ABRUPT_SIGMAS = 3.1
# The noise comes from points this far apart, which share less of it than neighbours do.
NOISE_LAG = 3
# How far inside its outermost window a drift may begin or end.
DEEPEST_BEND = 50
# Each end of a drift, and whether a point is within one, depends on this many points on each side.
DRIFT_REACH = max(WINDOWS) + DEEPEST_BEND + SMOOTHING

# Logarithms are summed as whole numbers of this size, so that no rounding carries over from
# further away. Running totals may wrap around, but their differences are still exact.
_TICK = 2.0**-14
_MARGIN = SMOOTHING // 2


@dataclass(frozen=True)
class Drift:
    """Levels and noise are in the unit of the values."""

    rises: bool
    # The last point of the old level, and the first of the new one or else the newest.
    start: int
    end: int
    before: float
    after: float
    noise: float
    # The points whose movement it accounts for, which reach a little beyond both ends.
    covered: range


class _Window(NamedTuple):
    start: int
    stop: int
    rises: bool
    noise: float


def find_drifts_in(every_series: Sequence[Values]) -> list[list[Drift]]:
    """The drifts in each series of finite values, in order of their ends. All are above 0."""
    drifts: list[list[Drift]] = [[] for _ in every_series]
    long = [key for key, row in enumerate(every_series) if len(row) >= min(WINDOWS) + 2 * _MARGIN]
    if not long:
        return drifts
    rows, values = Rows.joining([every_series[key] for key in long])
    # A value that has no logarithm counts as a huge drop, which no line fits.
    logs = np.log(np.maximum(values, np.finfo(np.float64).tiny))
    # Index i has the median around point i + _MARGIN, and how many such its series has from there.
    smoothed = median_of_five(logs)
    room = (rows.repeat(rows.lengths - 2 * _MARGIN) - rows.columns)[: len(smoothed)]
    windows = sorted(_sloping_windows(logs[_MARGIN:-_MARGIN], smoothed, room))
    for rises in (True, False):
        for first, last in _runs([window for window in windows if window.rises == rises]):
            row = rows.stops.searchsorted(first.start, "right")
            drifts[long[row]].append(_drift(smoothed, first, last, rows.starts.item(row)))
    return [sorted(own, key=attrgetter("end")) for own in drifts]


def median_of_five(values: Values) -> Values:
    """The median of every five consecutive values, several times quicker than by sorting."""
    lows, highs = np.minimum(values[:-1], values[1:]), np.maximum(values[:-1], values[1:])
    one, other = np.maximum(lows[:-3], lows[3:]), np.minimum(highs[:-3], highs[3:])
    middle = values[2:-2]
    medians: Values = np.maximum(np.minimum(one, other), np.minimum(np.maximum(one, other), middle))
    return medians


def _sloping_windows(logs: Values, smoothed: Values, room: Indices) -> Iterator[_Window]:
    ticks = np.rint(smoothed / _TICK).astype(np.int64)
    totals = np.zeros((3, len(ticks) + 1), np.int64)
    np.cumsum([ticks, ticks * np.arange(len(ticks)), ticks**2], axis=1, out=totals[:, 1:])
    for width, clearance in WINDOWS.items():
        if width > len(ticks):
            return
        slopes = _slopes(totals, width, slice(-width), slice(width, None))
        is_steep = (np.abs(slopes) >= SMALLEST_DRIFT / width) & (room[: len(slopes)] >= width)
        starts = is_steep.nonzero()[0]
        slopes = slopes[starts]
        sums, _, squares = totals[:, starts + width] - totals[:, starts]
        variance = (width * squares - sums**2) * (_TICK / width) ** 2
        scatter = np.sqrt(np.maximum(variance - slopes**2 * (width**2 - 1) / 12, 0))
        is_clear = np.abs(slopes) * width >= clearance * scatter
        starts, slopes, scatter = starts[is_clear], slopes[is_clear], scatter[is_clear]
        middles = starts + width // 2
        first_half = _slopes(totals, width // 2, starts, middles)
        second_half = _slopes(totals, width // 2, middles, starts + width)
        is_straight = np.minimum(first_half / slopes, second_half / slopes) >= HALF_SHARE
        if is_straight.any():
            lines = starts[is_straight], slopes[is_straight], scatter[is_straight]
            yield from _without_steps(logs, smoothed, width, *lines)


def _slopes(
    totals: NDArray[np.int64], width: int, starts: Indices | slice, stops: Indices | slice
) -> Values:
    """The slopes of the lines through the `width` points from each start to its stop."""
    sums, moments = totals[:2, stops] - totals[:2, starts]
    doubled_middles = 2 * np.arange(totals.shape[1])[starts] + (width - 1)
    slopes: Values = (2 * moments - doubled_middles * sums) * (6 * _TICK / (width**3 - width))
    return slopes


def _without_steps(
    logs: Values, smoothed: Values, width: int, starts: Indices, slopes: Values, scatter: Values
) -> Iterator[_Window]:
    """Those of the straight windows that are no staircase."""

    def moves(values: Values, lag: int) -> Values:
        """For each window, the differences of points that lie `lag` apart, in order of size."""
        differences = sliding_window_view(values[lag:] - values[:-lag], width - lag)[starts]
        differences.sort()
        return differences

    # The quartiles of the difference of two Gaussian points lie 1.9 standard deviations apart.
    low, usual, high = moves(logs, NOISE_LAG)[:, (width - NOISE_LAG) * np.arange(1, 4) // 4].T
    noise = (high - low) / 1.9
    jumps = moves(smoothed, SMOOTHING)[:, [0, -1]] - usual[:, None] * SMOOTHING / NOISE_LAG
    # A series without noise may still bend a little, or move by the ticks of its timer.
    bend = np.abs(slopes) * width / 50
    is_smooth = (scatter <= np.maximum(MOST_SCATTER * noise, bend)) & (
        np.abs(jumps).max(axis=1) <= np.maximum(ABRUPT_SIGMAS * noise, 4 * bend)
    )
    columns = starts, starts + width, slopes > 0, noise
    return map(_Window, *(column[is_smooth].tolist() for column in columns))


def _runs(windows: list[_Window]) -> list[tuple[_Window, _Window]]:
    """The first and the last window of each run that overlaps. The widest wins a tie."""
    runs: list[tuple[_Window, _Window]] = []
    for window in windows:
        if not runs or window.start >= runs[-1][1].stop:
            runs.append((window, window))
        first, last = runs[-1]
        runs[-1] = (
            window if window.start == first.start else first,
            window if window.stop > last.stop else last,
        )
    return runs


def _drift(smoothed: Values, first: _Window, last: _Window, origin: int) -> Drift:
    """`origin` is where the series starts among the smoothed points of all."""
    lead, before = _bend(smoothed[first.start : first.stop])
    trail, after = _bend(smoothed[last.start : last.stop][::-1])
    return Drift(
        first.rises,
        _MARGIN + first.start + lead - origin,
        _MARGIN + last.stop - 1 - trail - origin,
        math.exp(before),
        math.exp(after),
        last.noise * math.exp(after),
        range(first.start - origin, last.stop + 2 * _MARGIN - origin),
    )


def _bend(values: Values) -> tuple[int, float]:
    """Where a flat start turns into a slope, by least squares, and the level of that start."""
    bends = np.arange(min(len(values) // 2 - 1, DEEPEST_BEND))
    ramps = np.maximum(np.arange(len(values)) - bends[:, None], 0)
    centred = ramps - ramps.mean(axis=1, keepdims=True)
    products, squares = (centred * values).sum(axis=1), (centred**2).sum(axis=1)
    best = int((products**2 / squares).argmax())
    level = values.mean() - products[best] / squares[best] * ramps[best].mean()
    return best, float(level.clip(values.min(), values.max()))
