"""Splitting a series into stretches of one epoch, and finding the differences between them."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median

from opwatch.analysis.changes.levels import BRIEF, same_build
from opwatch.analysis.detector.steps import find_steps
from opwatch.analysis.model import Change, Point, Rule
from opwatch.analysis.verdicts.baselines import BASELINE, ENOUGH_HISTORY
from opwatch.analysis.verdicts.judging import HISTORY, judge

ABSENCE = 30
"""An epoch starts a new stretch once other epochs have given this many values without it."""


def split_stretches(points: Sequence[Point]) -> list[list[int]]:
    """The indices of these points, which have values, in a list for each stretch of an epoch."""
    stretches: list[list[int]] = []
    latest: dict[str, list[int]] = {}
    for index, point in enumerate(points):
        stretch = latest.get(point.epoch)
        if stretch is None or index - stretch[-1] > ABSENCE:
            stretch = latest[point.epoch] = []
            stretches.append(stretch)
        stretch.append(index)
    return stretches


def environment_changes(
    points: Sequence[Point], stretches: list[list[int]], within: Sequence[Change], rule: Rule
) -> Iterator[Change]:
    """The differences between epochs, given the changes `within` them."""
    if len(stretches) < 2:
        return
    stretch_of = {index: stretch for stretch in stretches for index in stretch}
    for last, first in _handovers(points, sorted(stretch_of)):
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
        if change := _difference(before[-1], before + beside, steady, rule):
            yield change


def _handovers(points: Sequence[Point], measured: list[int]) -> Iterator[tuple[int, int]]:
    """The points on both sides of each epoch's arrival, and of the end of a short visit."""
    order = [index for index in measured if not _is_backfill(points, index)]
    seen: dict[str, int] = {}
    for rank, (last, first) in enumerate(pairwise(order), start=1):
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


def _is_backfill(points: Sequence[Point], index: int) -> bool:
    """Whether another epoch had already gone past this commit when it was measured."""
    point = points[index]
    passed = {
        other.epoch
        for other in points[index + 1 : index + ABSENCE]
        if other.epoch != point.epoch
        and other.position > point.position
        and other.measured_at < point.measured_at
    }
    return bool(passed) and any(
        other.epoch in passed for other in points[max(index - ABSENCE, 0) : index]
    )


def _difference(old: Point, before: list[Point], after: list[Point], rule: Rule) -> Change | None:
    new = after[0]
    # If the old epoch is too short to know its noise, the new one judges it instead.
    is_reversed = len(before) < min(ENOUGH_HISTORY, len(after))
    history, tried = (after[::-1], before) if is_reversed else (before, after)
    values = tuple(value for point in tried[:BRIEF] for value in point.values)
    judged = judge(history, tried[0]._replace(value=median(values), values=values), rule)
    assert judged.level is not None
    level = median(values) if is_reversed else judged.level
    shifted = median(point.value for point in after)
    if judged.verdict not in ("regression", "improvement"):
        # Too small to tell from one point, it may still be plain from many.
        seam = len(before)
        steps = find_steps([point.value for point in (*before, *after)])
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
