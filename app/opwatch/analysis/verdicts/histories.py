"""The recent points of many series as arrays, in a scale on which the series can be compared."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opwatch.analysis.model import Point, Rule
from opwatch.analysis.verdicts.arrays import Floats, Ints

LEAST_HISTORY = 5
"""How many points make a level, or show a series' noise."""
ROUNDING = 1e-9
"""Values that differ by less than this share are equal."""


class Scale(NamedTuple):
    """Turns values into costs, which rise as a series gets worse and whose differences are shares.

    A positive series is judged by ratio, so its costs are logarithms. One with a zero or a
    negative value is judged by difference, as a share of `unit`.
    """

    sign: int
    unit: float | None

    @classmethod
    def of(cls, points: Sequence[Point], rule: Rule) -> "Scale":
        sign = 1 if rule.better == "lower" else -1
        values = [value for point in points for value in point.values]
        if min(values) > 0:
            return cls(sign, None)
        sizes = sorted(map(abs, values))
        return cls(sign, max(sizes[(len(sizes) - 1) // 2], ROUNDING * sizes[-1]) or 1.0)

    def cost(self, value: float) -> float:
        return self.sign * (math.log(value) if self.unit is None else value / self.unit)


@dataclass(frozen=True)
class Histories:
    """One row for each series. The last column is its base, and short rows begin with NaN."""

    costs: Floats
    positions: Ints
    # Whether a point was measured more than once, which shows that it is no outlier.
    is_rerun: NDArray[np.bool_]
    # The samples' standard deviation within a run, or NaN without samples.
    sample_noise: Floats
    # The standard deviation between runs of one commit, and its degrees of freedom.
    rerun_noise: Floats
    rerun_freedom: Ints

    @classmethod
    def of(
        cls, histories: Sequence[Sequence[Point]], heads: Sequence[Point], scales: Sequence[Scale]
    ) -> "Histories":
        shape = len(histories), max(map(len, histories))
        costs, positions = np.full(shape, np.nan), np.zeros(shape, np.int64)
        is_rerun = np.zeros(shape, np.bool_)
        spreads, reruns = [], []
        for row, (history, head, scale) in enumerate(zip(histories, heads, scales, strict=True)):
            columns = slice(-len(history), None)
            costs[row, columns] = [scale.cost(point.value) for point in history]
            positions[row, columns] = [point.position for point in history]
            is_rerun[row, columns] = [len(point.values) > 1 for point in history]
            newest = [*history[-LEAST_HISTORY:], head]
            known = [point.spread for point in newest if point.spread is not None]
            spreads.append(median(known) if known else math.nan)
            reruns.append(rerun_noise(newest, scale))
        noise, freedom = zip(*reruns, strict=True)
        return cls(costs, positions, is_rerun, *map(np.array, (spreads, noise, freedom)))

    @classmethod
    def joined(cls, parts: Sequence["Histories"]) -> "Histories":
        """The rows of one after those of another."""
        if len(parts) == 1:
            return parts[0]
        width = max(part.costs.shape[1] for part in parts)

        def padded(rows: NDArray[Any]) -> NDArray[Any]:
            if rows.ndim == 1:
                return rows
            blank = np.nan if rows.dtype == np.float64 else 0
            return np.pad(rows, ((0, 0), (width - rows.shape[1], 0)), constant_values=blank)

        by_field = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(np.concatenate(list(map(padded, arrays))) for arrays in by_field))

    @classmethod
    def of_costs(cls, costs: Floats, positions: Ints) -> "Histories":
        """Series with neither samples nor reruns."""
        rows, is_rerun = len(costs), np.zeros(costs.shape, np.bool_)
        no_samples = np.full(rows, np.nan)
        return cls(costs, positions, is_rerun, no_samples, np.zeros(rows), np.zeros(rows, np.int64))


def rerun_noise(points: Sequence[Point], scale: Scale) -> tuple[float, int]:
    """How much the runs of one commit differ from each other, and the degrees of freedom."""
    deviations, freedom = [], 0
    for point in points:
        if len(point.values) > 1:
            costs = list(map(scale.cost, point.values))
            mean = fmean(costs)
            deviations += [cost - mean for cost in costs]
            freedom += len(costs) - 1
    return math.hypot(*deviations) / math.sqrt(max(freedom, 1)), freedom
