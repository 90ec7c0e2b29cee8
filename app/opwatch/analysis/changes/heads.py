"""Where a series stands at the head of its branch, and whether it is still measured there."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

import numpy as np

from opwatch.analysis.model import Change, Point
from opwatch.analysis.timeline import SKIPPED, Timeline

HEAD_POINTS = 15
"""How many of a series' newest points give its level at the head, and how often it is measured."""
MISSED_WITH_SUITE = 3
"""A series has stopped when its suite has gone on without it for this many of its intervals."""
MISSED_WITH_DEVICE = 10
"""A whole suite may only be slower than the device's others, so it is given this many."""
UNKNOWN_INTERVAL = 10
"""How many commits are assumed between the points of a series that has only one."""


@dataclass(frozen=True)
class Head:
    # The positions of the series' newest points that were not skipped, oldest first.
    tried: tuple[int, ...]
    epoch: str
    # The median of those that have values in that epoch since its last step, if any do.
    level: float | None


def head_of(points: Sequence[Point], changes: Sequence[Change]) -> Head:
    """`points` end with the series' newest, and `changes` are all that it has."""
    timeline = Timeline.of(points)
    tried = timeline.take((timeline.statuses != SKIPPED).nonzero()[0][-HEAD_POINTS:])
    measured = tried.where(~np.isnan(tried.values))
    epoch = (measured or timeline)[-1].epoch
    last_step = max((c.position for c in changes if c.after is not None), default=0)
    is_level = (measured.epochs == measured.epochs[-1:]) & (measured.positions >= last_step)
    values = measured.values[is_level].tolist()
    return Head(tuple(tried.positions.tolist()), epoch, median(values) if values else None)


def is_still_measured(
    tried: Sequence[int], device_runs: Sequence[int], suite_newest: int, device_newest: int
) -> bool:
    """Whether a series is expected to get more points. Every argument is in positions.

    `suite_newest` and `device_newest` are the newest values of its suite and of its device. Commits
    that gave no value at all, as when the build is broken, thus count against no series.
    """
    if not tried:
        return False
    ranks = [bisect_left(device_runs, position) for position in tried]
    interval = max((later - rank for rank, later in pairwise(ranks)), default=0) or UNKNOWN_INTERVAL

    def missed(newest: int) -> int:
        return bisect_right(device_runs, newest) - 1 - ranks[-1]

    return (
        missed(suite_newest) < MISSED_WITH_SUITE * interval
        and missed(device_newest) < MISSED_WITH_DEVICE * interval
    )
