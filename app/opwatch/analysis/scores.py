"""A device's score: its speed, linked from commit to commit over the cases that both have.

The series of one suite, backend and variant form a group. A group is linked to its own last
measurement in the same epoch, so a suite that runs only at night loses none of its change, and the
step between two epochs never enters a score.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from opwatch.analysis.ratios import MOST_BELIEVABLE_SPEEDUP

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

START = 100.0


class Link(NamedTuple):
    """What one commit in one epoch adds to a score. Each array has an entry for every group."""

    position: int
    epoch: str
    # How many series have a value here, and how many of those had one in the last measurement.
    measured: Floats
    linked: Floats
    # The sum of the linked series' logarithmic changes in speed.
    gain: Floats


@dataclass(frozen=True)
class Chain:
    """All that the next link needs to know of the earlier ones."""

    # Each series' group, and each group's logarithmic score.
    groups: Ints
    levels: Floats
    # The best speed that each series has been believed to have.
    fastest: Floats
    # By epoch, the speeds that each group last had in it, and its score at that time.
    last: Mapping[str, tuple[Floats, Floats]] = field(default_factory=dict)

    @classmethod
    def start(cls, groups: Sequence[int]) -> "Chain":
        unknown = np.full(len(groups), np.nan)
        return cls(np.array(groups, np.int64), np.zeros(max(groups) + 1), unknown)

    def extended(self, position: int, epoch: str, speeds: Floats) -> tuple["Chain", Link]:
        """`speeds` has the logarithm of each series' speed, or NaN if it has no good value."""

        def by_group(weights: NDArray[np.generic]) -> Floats:
            return np.bincount(self.groups, weights.astype(np.float64)).astype(np.float64)

        old_speeds, old_levels = self.last.get(epoch, (np.full_like(speeds, np.nan), self.levels))
        # Work that was compiled away earns nothing, and its return is held to the speed before.
        is_too_fast = speeds - self.fastest > np.log(MOST_BELIEVABLE_SPEEDUP)
        speeds = np.where(is_too_fast, old_speeds, speeds)
        changes = speeds - old_speeds
        is_linked = ~np.isnan(changes)
        measured, linked = by_group(~np.isnan(speeds)), by_group(is_linked)
        means = by_group(np.where(is_linked, changes, 0)) / np.maximum(linked, 1)
        levels = np.where(linked > 0, old_levels + means, self.levels)
        is_measured = measured > 0
        last = (
            np.where(is_measured[self.groups], speeds, old_speeds),
            np.where(is_measured, levels, old_levels),
        )
        link = Link(position, epoch, measured, linked, (levels - self.levels) * linked)
        fastest = np.fmax(self.fastest, speeds)
        return Chain(self.groups, levels, fastest, {**self.last, epoch: last}), link


class Scores(NamedTuple):
    """Each list has an entry for every commit at which a chosen group has a value."""

    positions: list[int]
    scores: list[float]
    cases: list[int]


def scores(links: Sequence[Link], chosen: Sequence[int]) -> Scores:
    """The score over the chosen groups. The links are oldest first."""
    if not links or not chosen:
        return Scores([], [], [])
    positions, starts = np.unique([link.position for link in links], return_index=True)
    measured = np.maximum.reduceat(np.array([link.measured for link in links])[:, chosen], starts)
    linked = np.maximum.reduceat(np.array([link.linked for link in links])[:, chosen], starts)
    gain = np.add.reduceat(np.array([link.gain for link in links])[:, chosen], starts)

    # A group that skips a commit still weighs there, or the others would count for too much.
    rows = np.where(measured > 0, np.arange(len(positions))[:, None], len(positions))
    following = np.minimum.accumulate(rows[::-1])[::-1]
    padded = np.vstack([linked, np.zeros(len(chosen))])
    weights = np.take_along_axis(padded, following, axis=0).sum(axis=1)
    # Beyond a factor of about 1e300, the score would overflow.
    logs = np.cumsum(gain.sum(axis=1) / np.maximum(weights, 1)).clip(-690, 690)

    counts = measured.sum(axis=1)
    cases = np.where(weights > 0, weights, counts).astype(np.int64)
    kept = counts > 0
    values = START * np.exp(logs[kept])
    return Scores(positions[kept].tolist(), values.tolist(), cases[kept].tolist())


def epoch_changes(links: Sequence[Link], chosen: Sequence[int]) -> set[tuple[int, str, str]]:
    """Each position at which a chosen group changed its epoch, with the old epoch and the new."""
    if len({link.epoch for link in links}) < 2:
        return set()
    current = np.full(len(chosen), None, dtype=object)
    changes = set()
    for link in links:
        is_measured = link.measured[list(chosen)] > 0
        left = set(current[is_measured]) - {None, link.epoch}
        changes |= {(link.position, epoch, link.epoch) for epoch in left}
        current[is_measured] = link.epoch
    return changes
