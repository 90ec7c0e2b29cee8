"""Many series of one device as arrays, and the verdicts on those whose case is clear.

Most heads lie plainly at their level, or plainly far from it. Finding those with arrays is many
times quicker than `decision.decide`, which takes every other head. A test holds the two equal.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from opwatch.analysis.detector.steps import SMALLEST_STEP
from opwatch.analysis.model import Judgement, Point, Rule
from opwatch.analysis.verdicts import decision
from opwatch.analysis.verdicts.arrays import Floats, Ints, median
from opwatch.analysis.verdicts.baselines import (
    BASELINE,
    SENSITIVITY,
    STANDS_OFF,
    Baseline,
    Baselines,
)
from opwatch.analysis.verdicts.decision import BEYOND_NOISE, MOVED_TOGETHER, RunMove
from opwatch.analysis.verdicts.histories import LEAST_HISTORY, Histories, Scale
from opwatch_agent.wire.doubt import NOTABLE

REPEATS = LEAST_HISTORY - 1
"""With fewer neighbours that repeat it, a head is judged by its own value."""

_Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Block:
    """Siblings whose values are all positive, and none of which is a control."""

    # 1 where lower is better, and else -1.
    signs: Ints
    # As in `Histories`, the last column is the base, and short rows begin with NaN.
    values: Floats
    positions: NDArray[np.int32]
    is_rerun: _Flags
    sample_noise: Floats
    rerun_noise: Floats
    rerun_freedom: Ints
    heads: Floats
    head_runs: NDArray[np.int32]
    # On each side of the head, the values at up to `REPEATS` commits, the nearest first.
    neighbours: tuple[Floats, Floats]
    # Whether a commit other than the head follows the base, and so may repeat it.
    is_base_followed: bool

    def costs(self, values: Floats) -> Floats:
        costs: Floats = (np.log(values).T * self.signs.astype(np.float64)).T
        return costs

    def histories(self) -> Histories:
        return Histories(
            self.costs(self.values),
            self.positions.astype(np.int64),
            self.is_rerun,
            self.sample_noise,
            self.rerun_noise,
            self.rerun_freedom,
        )


class JudgedBlock:
    """A block with its baselines. It keeps only the points that make the levels."""

    def __init__(self, block: Block, baselines: Baselines, run: RunMove) -> None:
        self.baselines, self.run = baselines, run
        self.signs, self.heads = block.signs, block.heads
        self.values = block.values[:, -BASELINE:].copy()
        self.positions = block.positions[:, -BASELINE:].copy()
        self.bases = self.values[:, -1]

        in_level = np.arange(self.values.shape[1], 0, -1) <= baselines.points[:, None]
        self.levels = median(np.where(in_level, self.values, np.nan))
        level = block.costs(self.levels)
        head, base = block.costs(self.heads), block.costs(self.bases)
        shift, from_base = head - level, head - base
        # The larger of the head's distances from its level and from its base, as a cost.
        self.distance: Floats = np.maximum(np.abs(shift), np.abs(from_base))
        stands_off = np.abs(base - level) > STANDS_OFF * baselines.noise
        # These are judged without neighbours, and without the single values of the base's reruns.
        is_alone = (
            (_repeats(block, head, level) < REPEATS)
            & ~(stands_off & block.is_base_followed)
            & ~((stands_off | (baselines.points == 1)) & block.is_rerun[:, -1])
        )
        is_simple = is_alone & ~stands_off
        self._needs_only_values = is_alone & (block.head_runs == 1)
        self._is_beyond_noise, is_along, is_noise = _evidence(block, baselines, run, shift)
        is_negligible = np.abs(shift) <= np.minimum(STANDS_OFF * baselines.noise, NOTABLE)
        self.is_unchanged: _Flags = is_simple & (is_negligible & is_noise | (from_base == 0))
        self.is_changed: _Flags = (
            is_simple
            & (block.head_runs == 1)
            & (self._is_beyond_noise | is_along)
            & (from_base * shift > 0)
        )

    def changed_by(self, smallest: Floats) -> _Flags:
        """The series that `judgement` calls changed, given each one's `Rule.smallest`."""
        # The margin is for rounding.
        smallest = 1.001 * smallest
        changed: _Flags = (
            self.is_changed
            & (np.abs(self.heads - self.levels) > smallest * self.levels)
            & (self._is_beyond_noise | (abs(self.run.size) > np.log1p(smallest)))
        )
        return changed

    def judgement(self, row: int, rule: Rule) -> Judgement | None:
        """The judgement on a series, unless that takes its neighbours or its reruns."""
        baseline = self.baselines.series(row)
        level, base, head = self.levels.item(row), self.bases.item(row), self.heads.item(row)
        if self.is_unchanged[row]:
            outcome = decision.Outcome("unchanged", "", base if head == base else level)
        elif not (self.is_changed[row] and rule.matters(level, head)):
            return self._decided(row, rule, baseline)
        elif self._is_beyond_noise[row]:
            outcome = decision.Outcome(rule.kind_of(head - level), BEYOND_NOISE, level)
        elif abs(self.run.size) > math.log1p(rule.smallest):
            outcome = decision.Outcome(rule.kind_of(head - level), MOVED_TOGETHER, level)
        else:
            return self._decided(row, rule, baseline)
        positions = tuple(self.positions[row, -baseline.points :].tolist())
        before = decision.Level(level, decision.variance_of_median(baseline.points), positions)
        scale = Scale(self.signs.item(row), None)
        return decision.conclude(outcome, rule, scale, baseline, before, head, (base, head))

    def _decided(self, row: int, rule: Rule, baseline: Baseline) -> Judgement | None:
        if not self._needs_only_values[row]:
            return None
        # Of the points before the level, only whether they make a history counts.
        newest = row, slice(-max(baseline.points, LEAST_HISTORY), None)
        positions, values = self.positions[newest].tolist(), self.values[newest].tolist()
        *history, head = (
            Point(position, "", "ok", value, (value,))
            for position, value in zip(
                [*positions, 0], [*values, self.heads.item(row)], strict=True
            )
            if not math.isnan(value)
        )
        scale = Scale(self.signs.item(row), None)
        return decision.decide(decision.Case(history, head, rule), scale, baseline, self.run)


def _repeats(block: Block, head: Floats, level: Floats) -> Ints:
    """At most how many neighbours in an unbroken row repeat the head. A gap breaks no row."""
    reach = np.abs(head - level)[:, None] / 2
    before, after = (
        np.logical_and.accumulate(~(np.abs(block.costs(side) - head[:, None]) >= reach), axis=1)
        for side in block.neighbours
    )
    counts: Ints = before.sum(axis=1) + after.sum(axis=1)
    return counts


def _evidence(
    block: Block, baselines: Baselines, run: RunMove, shift: Floats
) -> tuple[_Flags, _Flags, _Flags]:
    """Which heads are beyond the noise, which moved along with the run, and which did neither."""
    size, is_worse = np.abs(shift), shift > 0
    variance = np.minimum(1, np.pi / 2 / baselines.points)
    limit = np.maximum.reduce(
        [
            baselines.own_reach * np.sqrt(1 + variance),
            np.where(is_worse, baselines.outliers[:, 1], baselines.outliers[:, 0]),
            np.where(is_worse, baselines.recent, 0),
        ]
    )
    along = np.where(is_worse, run.size, -run.size).clip(0)
    share = SENSITIVITY if run.is_unusual else baselines.follows_run
    explained = 0 if run.is_change else along * share
    is_along = run.is_change & (along > SMALLEST_STEP) & (size > along / 2)
    # Reruns leave at least the variance of their median.
    least_variance = variance + np.minimum(1, np.pi / 2 / block.head_runs)
    least = np.where(block.head_runs > 1, baselines.reach * np.sqrt(least_variance), limit)
    return size - explained > limit, is_along, (size <= least) & ~is_along
