"""Pairs of neighbouring stretches of series: their levels and noise, and how surely they differ."""

import math
from collections.abc import Sequence
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from opwatch.analysis.detector.ragged import Flags, Indices, Rows, Values
from opwatch.analysis.detector.step_search import normal_scores

# The median deviation would see only the larger of two modes. This quantile sees both.
SPREAD_QUANTILE = 0.8
SPREAD_IN_SIGMAS = NormalDist().inv_cdf((1 + SPREAD_QUANTILE) / 2)
# No point pulls on a level harder than one this many standard deviations away.
OUTLIER_SIGMAS = 2.5
# A stretch's own spread is a rough figure, so the shared one counts as this many more points.
SHARED_SPREAD_POINTS = 10
# A few equal values do not prove a series exact, so tests add one residual of this share.
PRESUMED_RESIDUAL = 0.02
HIGHEST_CORRELATION = 0.9
# The weight of the heavy tail that allows for outliers when placing a step.
TAIL_WEIGHT = 0.02
# The loss of log-likelihood that bounds a change point's 99% confidence set (Siegmund, 1988).
PLAUSIBLE_LOSS = -math.log(1 - math.sqrt(0.99))
# On a slope, the jump itself must be this share of the step, or stand this far out of the noise.
ABRUPT_SHARE = 2 / 3
ABRUPT_SIGMAS = 4.0
# Keeps an exact series from dividing by zero.
TINY = 1e-40


# Where the first stretch starts, where the second starts, and where the second stops.
Bounds = tuple[int, int, int]


class Fit(NamedTuple):
    """What decides whether a cut stays, and where."""

    before: float
    after: float
    likeliest_cut: int
    # Twice the log-likelihood ratio of two levels to one, by values or else by ranks.
    evidence: float
    # How many points of each stretch are nearer to its own level than to the other.
    support: Sequence[int]


class Fits:
    """One level for each stretch of many pairs. Figures by stretch have a column for each side.

    Levels are winsorised means, which resist outliers yet do not flip between modes as medians do.
    """

    def __init__(self, series: Values, bounds: Sequence[Bounds]) -> None:
        table = np.array(bounds)
        self.starts, self.cuts = table[:, 0], table[:, 1]
        self.lengths = table[:, 1:] - table[:, :-1]
        pairs = self.pairs = Rows(table[:, 2] - self.starts)
        sides = self.sides = Rows(self.lengths.ravel())
        self.values = series[pairs.columns + pairs.repeat(self.starts)]

        self.order = self.values.argsort()
        ordered = self.values[sides.order_in_rows(self.order)]
        middle = sides.starts + sides.stops
        medians = (ordered[middle // 2] + ordered[(middle - 1) // 2]) / 2
        deviations = self.values - sides.repeat(medians)
        distances = np.abs(deviations)
        nearest_first = distances.argsort()
        spread = _spread(pairs, distances, nearest_first, np.abs(medians[1::2] - medians[::2]))
        limit = pairs.repeat(OUTLIER_SIGMAS * spread)
        pulled_in = np.minimum(np.maximum(deviations, -limit), limit)
        offsets = sides.sum(pulled_in) / sides.lengths
        self.residuals = pulled_in - sides.repeat(offsets)
        levels = medians + offsets
        self.before, self.after = levels[::2], levels[1::2]
        self.size = np.abs(self.after - self.before)

        self.freedom = np.maximum(pairs.lengths - 2, 1)
        squares = pairs.sum(self.residuals**2)
        self.noise = np.sqrt(squares / self.freedom)
        self.spreads = _spread(sides, distances, nearest_first, self.size.repeat(2)).reshape(-1, 2)
        # Between consecutive residuals, plus a margin, since a short sample understates it.
        seen = pairs.sum_of_neighbours(self.residuals) / np.where(squares > 0, squares, 1)
        bias = (3 + 3 * np.maximum(seen, 0)) / pairs.lengths
        self.correlation = np.minimum(np.maximum(seen + bias, 0), HIGHEST_CORRELATION)

    def summaries(self) -> list[Fit]:
        likeliest = self.starts + self._cut_likelihoods(1).argmax(axis=1) + 1
        evidence = self.freedom * np.log1p(np.maximum(self._signal(), self._rank_signal()))
        columns = self.before, self.after, likeliest, evidence, self._support()
        return list(map(Fit, *(column.tolist() for column in columns)))

    def plausible_cuts(self) -> tuple[Indices, Indices]:
        """The earliest and the latest cut that the values allow."""
        # Correlated points stray together, so each says less about where the step is.
        likelihoods = self._cut_likelihoods((1 + self.correlation) / (1 - self.correlation))
        allowed = likelihoods >= likelihoods.max(axis=1, keepdims=True) - PLAUSIBLE_LOSS
        first = self.starts + allowed.argmax(axis=1) + 1
        last = self.starts + allowed.shape[1] - allowed[:, ::-1].argmax(axis=1)
        return np.minimum(first, self.cuts), np.maximum(last, self.cuts)

    def is_slope(self) -> Flags:
        """Whether little of the step is left once both stretches may follow one slope."""
        pairs, sides = self.pairs, self.sides
        # Counted from the middle of each stretch. The two middles lie half the pair apart.
        time = sides.columns - sides.repeat((sides.lengths - 1) / 2)
        slope = pairs.sum(time * self.residuals) / pairs.sum(time**2)
        jump = self.size * (1 - slope * pairs.lengths / 2 / (self.after - self.before))
        squares = pairs.sum((self.residuals - pairs.repeat(slope) * time) ** 2)
        # A smooth curve has no scatter to speak of, hence the tenth.
        clear = ABRUPT_SIGMAS * np.sqrt(squares / pairs.lengths) + self.size / 10
        is_slope: Flags = jump < np.minimum(ABRUPT_SHARE * self.size, clear)
        return is_slope

    def _cut_likelihoods(self, inflation: Values | float) -> Values:
        """The log-likelihood of each cut from 1 on, given the levels and `inflation` × variance."""
        pairs, lengths = self.pairs, self.lengths
        shared = np.maximum(np.maximum(self.noise, self.size / 1000), TINY)[:, None] ** 2
        pooled = lengths * self.spreads**2 + SHARED_SPREAD_POINTS * shared
        old, new = inflation * (pooled / (lengths + SHARED_SPREAD_POINTS)).T

        def density(level: Values, variance: Values) -> Values:
            squares: Values = (self.values - pairs.repeat(level)) ** 2 / pairs.repeat(variance)
            body: Values = np.exp(np.minimum(squares, 200) / -2)
            return body + TAIL_WEIGHT / (1 + squares)

        odds = np.log(density(self.before, old) / density(self.after, new))
        odds += pairs.repeat(np.log(new / old) / 2)
        # No cut lies after the last point.
        odds[pairs.stops - 1] = -np.inf
        return pairs.table(odds, 0).cumsum(axis=1)

    @cached_property
    def _variances_of_means(self) -> Values:
        """For consecutive points of first-order autoregressive noise with a variance of 1."""
        correlation, count = self.correlation[:, None], self.lengths
        endless = (1 + correlation) / (1 - correlation)
        ends = 2 * correlation * (1 - correlation**count) / (count * (1 - correlation) ** 2)
        variances: Values = (endless - ends) / count
        return variances

    def _signal(self) -> Values:
        """Welch's t, squared, per degree of freedom."""
        level = np.maximum(np.abs(self.before), np.abs(self.after))
        presumed = (PRESUMED_RESIDUAL * level) ** 2 / self.freedom + TINY**2
        variances = np.maximum(self.noise[:, None], self.spreads) ** 2 + presumed[:, None]
        signal: Values = self.size**2 / (variances * self._variances_of_means).sum(axis=1)
        return signal / self.freedom

    def _rank_signal(self) -> Values:
        """The same for ranks, which are the keener test where noise has two modes."""
        independent = (1 / self.lengths).sum(axis=1)
        correlated = self._variances_of_means.sum(axis=1)
        scores = normal_scores(self.pairs, self.values, self.order)
        explained = self.sides.sum(scores)[::2] ** 2 * independent
        signal: Values = explained / np.maximum(1 - explained, TINY) * independent / correlated
        return signal

    def _support(self) -> Indices:
        middle = self.pairs.repeat((self.before + self.after) / 2)
        above = self.sides.count(self.values > middle).reshape(-1, 2)
        is_upper = (self.after > self.before)[:, None] == [False, True]
        return np.where(is_upper, above, self.lengths - above)


def _spread(rows: Rows, distances: Values, order: Indices, step: Values) -> Values:
    """A robust standard deviation, which allows for timer ticks that could pass for the step."""
    ordered, lengths = distances[rows.order_in_rows(order)], rows.lengths
    rank = (SPREAD_QUANTILE * (lengths - 1)).astype(np.intp)
    spread = ordered[rows.starts + rank] / SPREAD_IN_SIGMAS
    exact = rows.count(distances == 0)
    tick = ordered[rows.starts + np.minimum(exact, lengths - 1)]
    by_ticks = np.where(tick <= 2 * step, tick * np.sqrt(1 - exact / lengths), 0)
    spreads: Values = np.maximum(spread, by_ticks)
    return spreads
