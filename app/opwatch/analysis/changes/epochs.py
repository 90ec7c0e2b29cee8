"""Splitting a series into stretches of one epoch, and finding the differences between them."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from statistics import median

import numpy as np

from opwatch.analysis.changes.levels import BRIEF, same_build
from opwatch.analysis.detector.steps import find_steps
from opwatch.analysis.memo import Memo
from opwatch.analysis.model import Change, Point, Rule
from opwatch.analysis.timeline import Ints, Timeline
from opwatch.analysis.verdicts.alone import Trial, judge_alone
from opwatch.analysis.verdicts.baselines import BASELINE, ENOUGH_HISTORY
from opwatch.analysis.verdicts.judging import HISTORY

ABSENCE = 30
"""An epoch starts a new stretch once other epochs have given this many values without it."""


def split_stretches(points: Timeline) -> list[list[int]]:
    """The indices of these points, which have values, in a list for each stretch of an epoch."""
    stretches: list[list[int]] = []
    latest: dict[int, list[int]] = {}
    for start, stop in pairwise([0, *_switches(points.epochs), len(points)] if points else []):
        stretch = latest.get(points.epochs.item(start))
        if stretch is None or start - stretch[-1] > ABSENCE:
            stretch = latest[points.epochs.item(start)] = []
            stretches.append(stretch)
        stretch += range(start, stop)
    return stretches


def _switches(epochs: Ints) -> list[int]:
    """The indices at which the epoch differs from the one before."""
    switches: list[int] = ((epochs[1:] != epochs[:-1]).nonzero()[0] + 1).tolist()
    return switches


def environment_changes(
    points: Timeline, stretches: list[list[int]], within: Sequence[Change], rule: Rule, memo: Memo
) -> Iterator[Change]:
    """The differences between epochs, given the changes `within` them."""
    if len(stretches) < 2:
        return
    stretch_of = {index: stretch for stretch in stretches for index in stretch}
    for last, first in _handovers(points):
        old, new = stretch_of[last], stretch_of[first]
        end, start = bisect_left(old, last) + 1, bisect_left(new, first)
        if start and points[new[start - 1]].position == points[last].position:
            start -= 1
        if end < len(old) and points[old[end]].position == points[new[start]].position:
            end += 1
        before = [points[index] for index in old[max(end - HISTORY, 0) : end]]
        after = [points[index] for index in new[start : start + BASELINE]]
        moves = [
            change.position
            for change in within
            if change.epoch == after[0].epoch and change.position > after[0].position
        ]
        steady = [point for point in after if not moves or point.position < min(moves)]
        # Where the epochs take turns, the old one's later points help to fix its level.
        later = [points[index] for index in old[end : end + BASELINE]]
        beside = [point for point in later if point.position < steady[-1].position]
        if change := _difference(before[-1], before + beside, steady, rule, memo):
            yield change


def _handovers(points: Timeline) -> Iterator[tuple[int, int]]:
    """The points on both sides of each epoch's arrival, and of the end of a short visit."""
    # Only a point that another epoch soon follows can be a backfill.
    ends = {at for stop in _switches(points.epochs) for at in range(max(stop - ABSENCE, 0), stop)}
    nearby = cache(points.__getitem__)
    backfills = [index for index in ends if _is_backfill(nearby, index, len(points))]
    order: list[int] = np.delete(np.arange(len(points)), backfills).tolist()
    seen: dict[str, int] = {}
    for rank in _switches(points.epochs[order]):
        last, first = order[rank - 1], order[rank]
        seen[points[last].epoch] = last
        previous = seen.get(points[first].epoch)
        if first - last > ABSENCE or (previous is not None and first - previous <= ABSENCE):
            continue
        yield last, first

        ahead = [index for index in order[rank : rank + 2 * ABSENCE] if index - last <= 2 * ABSENCE]
        visit = [index for index in ahead if points[index].epoch == points[first].epoch]
        since = [index for index in ahead if points[index].position > points[visit[-1]].position]
        # Epochs that take turns have not parted until the wait is unusually long.
        turn = max((later - index - 1 for index, later in pairwise(visit)), default=0)
        if (
            len(since) > 2 * turn
            and since[0] - last <= ABSENCE
            and points[since[0]].epoch == points[last].epoch
        ):
            yield visit[-1], since[0]


def _is_backfill(point_at: Callable[[int], Point], index: int, count: int) -> bool:
    """Whether another epoch had already gone past this commit when it was measured."""
    point = point_at(index)
    passed = {
        other.epoch
        for other in map(point_at, range(index + 1, min(index + ABSENCE, count)))
        if other.epoch != point.epoch
        and other.position > point.position
        and other.measured_at < point.measured_at
    }
    return bool(passed) and any(
        point_at(earlier).epoch in passed for earlier in range(max(index - ABSENCE, 0), index)
    )


def _difference(
    old: Point, before: list[Point], after: list[Point], rule: Rule, memo: Memo
) -> Change | None:
    new = after[0]
    # If the old epoch is too short to know its noise, the new one judges it instead.
    is_reversed = len(before) < min(ENOUGH_HISTORY, len(after))
    history, tried = (after[::-1], before) if is_reversed else (before, after)
    values = tuple(value for point in tried[:BRIEF] for value in point.values)
    head = tried[0]._replace(value=median(values), values=values)
    (judged,) = judge_alone([Trial(Timeline.of(history), head, rule, memo)], levels=True)
    level = median(values) if is_reversed else judged.level
    shifted = median(point.value for point in after)
    if not judged.change:
        # Too small to tell from one point, it may still be plain from many.
        seam = len(before)
        steps = find_steps([point.value for point in (*before, *after)], memo)
        step = next((step for step in steps if step.earliest <= seam <= step.latest), None)
        if step is None:
            return None
        level, shifted = step.before, step.after
    if not rule.matters(level, shifted):
        return None
    # If the same commit was as fast in both, the difference came with a later commit.
    if new.position == old.position and (new.value - old.value) / (shifted - level) < 1 / 4:
        return None
    return Change(
        rule.kind_of(shifted - level),
        new.position,
        old.position,
        new.position,
        new.epoch,
        old.epoch,
        confirmed=len(after) > 1 or len(new.values) > 1,
        before=level,
        after=shifted,
        noise=judged.noise,
        same_build=same_build(old, new),
    )
