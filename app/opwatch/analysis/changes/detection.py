"""Finding every change in one series, and knowing how far a new point's effect can reach."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence, Set
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from opwatch.analysis.changes.epochs import ABSENCE, environment_changes, split_stretches
from opwatch.analysis.changes.faults import fault_changes
from opwatch.analysis.changes.levels import BRIEF, SPAN, Stretch, find_levels
from opwatch.analysis.detector.steps import REACH
from opwatch.analysis.memo import Memo
from opwatch.analysis.model import Change, Detected, Point, Rule
from opwatch.analysis.timeline import Timeline
from opwatch.analysis.verdicts.judging import has_value

MARGIN = 2 * SPAN + 1
"""How many points `affected_range` needs on each side of the new ones, in one unbroken epoch."""


class Subject(NamedTuple):
    """A series' points of every epoch and status, or a window of them."""

    points: Timeline
    rule: Rule
    memo: Memo
    # Whether earlier points exist. What is found near that end is then of no use.
    cut_before: bool = False


def find_changes(points: Sequence[Point], rule: Rule) -> Detected:
    """The changes in a series' points of every epoch and status, in order of position."""
    return find_changes_in([Subject(Timeline.of(points), rule, Memo())])[0]


def find_changes_in(subjects: Sequence[Subject]) -> list[Detected]:
    """`find_changes` for many series at once, which is many times faster than for one at a time."""
    parts = list(map(_split, subjects))
    levels = iter(find_levels([stretch for _, _, stretches in parts for stretch in stretches]))
    return [
        _combine(subject, measured, members, list(islice(levels, len(members))))
        for subject, (measured, members, _) in zip(subjects, parts, strict=True)
    ]


def _split(subject: Subject) -> tuple[Timeline, list[list[int]], list[Stretch]]:
    """The points that have values, the indices among them of each stretch, and the stretches."""
    # Points without a value part no stretches, so a step is found across any run of failures.
    points = subject.points
    is_measured = ~np.isnan(points.values)
    measured, indices = points.where(is_measured), is_measured.nonzero()[0]
    members = split_stretches(measured)
    stretches = [
        Stretch(
            measured.take(stretch) if len(members) > 1 else measured,
            subject.rule,
            subject.memo,
            is_current=len(points) - indices.item(stretch[-1]) <= BRIEF,
            # A step this near the cut depends on points beyond it, and so nothing wanted does.
            context=bisect_left(stretch, REACH) if subject.cut_before else 0,
        )
        for stretch in members
    ]
    return measured, members, stretches


def _combine(
    subject: Subject, measured: Timeline, members: list[list[int]], levels: list[Detected]
) -> Detected:
    within = [change for detected in levels for change in detected.changes]
    steps = [change for change in within if not change.gradual]
    changes = [
        *environment_changes(measured, members, steps, subject.rule, subject.memo),
        *(_merge_twins(steps) if len(members) > 1 else steps),
        *(change for change in within if change.gradual),
        *fault_changes(subject.points),
    ]
    excursions = {position for detected in levels for position in detected.excursions}
    return Detected(sorted(changes, key=_order), sorted(excursions))


def _order(change: Change) -> tuple[int, bool]:
    # A commit that is measured again in a new epoch made its own change first.
    return change.position, change.last_good == change.first_bad


def _merge_twins(steps: list[Change]) -> list[Change]:
    """Make one change of the steps that several epochs take over the same commits."""
    merged = []
    for step in steps:
        twins = [
            other
            for other in steps
            if other.epoch != step.epoch and other.kind == step.kind and _overlap(step, other)
        ]
        if any((other.position, other.epoch) < (step.position, step.epoch) for other in twins):
            continue
        for other in sorted(twins, key=attrgetter("position", "epoch")):
            if _overlap(step, other):
                good = max(_last_good(step), _last_good(other))
                bad = min(step.first_bad, other.first_bad)
                likely = step.position if good < step.position <= bad else bad
                step = step._replace(position=likely, last_good=good, first_bad=bad, confirmed=True)
        merged.append(step)
    return merged


def _last_good(step: Change) -> int:
    assert step.last_good is not None
    return step.last_good


def _overlap(one: Change, other: Change) -> bool:
    return max(_last_good(one), _last_good(other)) < min(one.first_bad, other.first_bad)


def affected_range(
    points: Sequence[Point], low: int, high: int, *, cut_before: bool, cut_after: bool
) -> tuple[int, int] | None:
    """The positions whose changes can change when the points from `low` to `high` do.

    `points` is a window of the series, which goes on beyond each end that is cut. Within the
    inclusive range returned, the window's changes are the whole series'. None means that the
    window is too short to promise that.
    """
    if not points:
        return None if cut_before or cut_after else (low, high)
    position = attrgetter("position")
    # Comparing epochs, and merging their steps, builds on the changes within each.
    rounds = 1 if len({point.epoch for point in points}) == 1 else 2
    start = bisect_left(points, low, key=position)
    stop = bisect_right(points, high, key=position) - 1

    epochs = {point.epoch for point in points[start : stop + 1] if point.values}
    first, last = _reach(points, start, -1, rounds, epochs), _reach(points, stop, 1, rounds, epochs)
    if cut_before and _reach(points, first, -1, rounds) < 0:
        return None
    if cut_after and _reach(points, last, 1, rounds) >= len(points):
        return None
    return (
        min(low, points[max(first, 0)].position),
        max(high, points[min(last, len(points) - 1)].position),
    )


def _reach(
    points: Sequence[Point], index: int, direction: int, rounds: int, epochs: Set[str] = frozenset()
) -> int:
    """The farthest index that a change at `index` can depend on: outside, if the points end.

    `epochs` are those of other values that count as being at `index`.
    """
    for _ in range(rounds):
        index = _pass_span(points, index, direction, epochs)
        epochs = frozenset()
    while 0 <= index + direction < len(points) and index in range(len(points)):
        if points[index + direction].position != points[index].position:
            break
        index += direction
    return index


def _pass_span(points: Sequence[Point], origin: int, direction: int, epochs: Set[str]) -> int:
    """Walk until SPAN points that were tried, and SPAN of each stretch at `origin`, are passed."""
    counts: Counter[str] = Counter()
    # By epoch, how many values had been passed at its latest one.
    unfinished = dict.fromkeys(epochs, 0)
    if 0 <= origin < len(points) and points[origin].values:
        unfinished[points[origin].epoch] = 0
    index, values, tried = origin, 0, 0
    while tried < SPAN or any(values - seen <= ABSENCE for seen in unfinished.values()):
        index += direction
        if not 0 <= index < len(points):
            break
        point = points[index]
        tried += point.status != "skipped"
        values += has_value(point)
        if has_value(point) and values - unfinished.get(point.epoch, 0) <= ABSENCE:
            counts[point.epoch] += 1
            unfinished[point.epoch] = values
            if counts[point.epoch] >= SPAN:
                del unfinished[point.epoch]
    return index
