"""Two neighbouring stretches of a series: their levels and noise, and how surely they differ."""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from opwatch.analysis.detector.step_search import Values, normal_scores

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


@dataclass(frozen=True, eq=False)
class Fit:
    """One level for `values[:cut]` and another for `values[cut:]`."""

    values: Values
    cut: int
    before: float
    after: float
    noise: float
    # From each stretch's median, as they are.
    deviations: Values
    # From each stretch's level, with outliers pulled in.
    residuals: Values

    @property
    def size(self) -> float:
        return abs(self.after - self.before)

    @property
    def level(self) -> float:
        return max(abs(self.before), abs(self.after))

    @cached_property
    def sides(self) -> list[tuple[int, float]]:
        """The length of each stretch and its own spread."""
        halves = (self.deviations[: self.cut], self.deviations[self.cut :])
        return [(len(half), _spread(half, self.size)) for half in halves]

    @cached_property
    def correlation(self) -> float:
        """Between consecutive residuals, plus a margin, since a short sample understates it."""
        squares = float(self.residuals @ self.residuals)
        seen = float(self.residuals[1:] @ self.residuals[:-1]) / squares if squares else 0.0
        bias = (3 + 3 * max(seen, 0)) / len(self.values)
        return min(max(seen + bias, 0), HIGHEST_CORRELATION)

    @cached_property
    def likeliest_cut(self) -> int:
        return int(self._cut_likelihoods(inflation=1).argmax()) + 1

    def plausible_cuts(self) -> tuple[int, int]:
        """The earliest and the latest cut that the values allow."""
        # Correlated points stray together, so each says less about where the step is.
        likelihoods = self._cut_likelihoods((1 + self.correlation) / (1 - self.correlation))
        cuts = np.flatnonzero(likelihoods >= likelihoods.max() - PLAUSIBLE_LOSS) + 1
        return min(int(cuts[0]), self.cut), max(int(cuts[-1]), self.cut)

    def _cut_likelihoods(self, inflation: float) -> Values:
        """The log-likelihood of each cut from 1 on, given the levels and `inflation` × variance."""
        shared = SHARED_SPREAD_POINTS * max(self.noise, self.size / 1000, TINY) ** 2
        variances = inflation * np.array(
            [[(n * spread**2 + shared) / (n + SHARED_SPREAD_POINTS)] for n, spread in self.sides]
        )
        squares = (self.values - np.array([[self.before], [self.after]])) ** 2 / variances
        density = np.exp(np.minimum(squares, 200) / -2) + TAIL_WEIGHT / (1 + squares)
        old, new = np.log(density / np.sqrt(variances))
        return np.cumsum(old - new)[:-1]

    @cached_property
    def evidence(self) -> float:
        """Twice the log-likelihood ratio of two levels to one, by values or else by ranks."""
        freedom = max(len(self.values) - 2, 1)
        return freedom * math.log1p(max(self._signal(freedom), self._rank_signal()))

    def _signal(self, freedom: int) -> float:
        """Welch's t, squared, per degree of freedom."""
        presumed = (PRESUMED_RESIDUAL * self.level) ** 2 / freedom + TINY**2
        variance = sum(
            (max(self.noise, spread) ** 2 + presumed) * _variance_of_mean(length, self.correlation)
            for length, spread in self.sides
        )
        return self.size**2 / variance / freedom

    def _rank_signal(self) -> float:
        """The same for ranks, which are the keener test where noise has two modes."""
        lengths = [length for length, _ in self.sides]
        independent = sum(1 / length for length in lengths)
        correlated = sum(_variance_of_mean(length, self.correlation) for length in lengths)
        explained = float(normal_scores(self.values)[: self.cut].sum()) ** 2 * independent
        return explained / max(1 - explained, TINY) * independent / correlated

    @cached_property
    def support(self) -> tuple[int, int]:
        """How many points of each stretch are nearer to its own level than to the other."""
        new = (self.values > (self.before + self.after) / 2) == (self.after > self.before)
        return int(np.count_nonzero(~new[: self.cut])), int(np.count_nonzero(new[self.cut :]))

    @property
    def is_drift(self) -> bool:
        """Whether little of the step is left once both stretches may follow one slope."""
        count = len(self.values)
        # Counted from the middle of each stretch. The two middles lie count / 2 apart.
        time = np.arange(count) - (self.cut - 1) / 2
        time[self.cut :] -= count / 2
        slope = float(time @ self.residuals) / float(time @ time)
        jump = self.size * (1 - slope * count / 2 / (self.after - self.before))
        scatter = float(np.std(self.residuals - slope * time))
        # A smooth curve has no scatter to speak of, hence the tenth.
        return jump < min(ABRUPT_SHARE * self.size, ABRUPT_SIGMAS * scatter + self.size / 10)


def fit_levels(values: Values, cut: int) -> Fit:
    """Winsorised means, which resist outliers yet do not flip between modes as medians do."""
    before, after = _median(values[:cut]), _median(values[cut:])
    deviations = np.concatenate((values[:cut] - before, values[cut:] - after))
    limit = OUTLIER_SIGMAS * _spread(deviations, abs(after - before))
    residuals = np.minimum(np.maximum(deviations, -limit), limit)
    old, new = residuals[:cut], residuals[cut:]
    old_offset, new_offset = float(old.sum()) / len(old), float(new.sum()) / len(new)
    old -= old_offset
    new -= new_offset
    noise = math.sqrt(float(residuals @ residuals) / max(len(values) - 2, 1))
    return Fit(values, cut, before + old_offset, after + new_offset, noise, deviations, residuals)


def _median(values: Values) -> float:
    # Several times faster than np.median on so few values.
    ordered = np.sort(values)
    return float(ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def _spread(deviations: Values, step: float) -> float:
    """A robust standard deviation, which allows for timer ticks that could pass for the step."""
    sizes = np.sort(np.abs(deviations))
    spread = float(sizes[int(SPREAD_QUANTILE * (len(sizes) - 1))]) / SPREAD_IN_SIGMAS
    exact = int(sizes.searchsorted(0, "right"))
    if exact < len(sizes) and (tick := float(sizes[exact])) <= 2 * step:
        return max(spread, tick * math.sqrt(1 - exact / len(sizes)))
    return spread


def _variance_of_mean(count: int, correlation: float) -> float:
    """For consecutive points of first-order autoregressive noise with a variance of 1."""
    endless = (1 + correlation) / (1 - correlation)
    ends = 2 * correlation * (1 - correlation**count) / (count * (1 - correlation) ** 2)
    return (endless - ends) / count
