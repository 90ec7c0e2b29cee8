"""Where a series turns wrong or failed, and where it is repaired."""

from collections.abc import Iterator

import numpy as np

from opwatch.analysis.changes.levels import BRIEF, same_build
from opwatch.analysis.model import Change, ChangeKind, Point
from opwatch.analysis.timeline import OK, SKIPPED, Timeline

_KINDS: dict[str, ChangeKind] = {"wrong": "wrong_result", "failed": "failure", "ok": "repair"}


def fault_changes(points: Timeline) -> Iterator[Change]:
    if not points.statuses.any():
        return
    points = points.where(points.statuses != SKIPPED)
    # Of a long row of sound points, only those near a fault matter.
    faults_nearby = np.convolve(np.append(points.statuses, OK) != OK, np.ones(2 * BRIEF + 1))
    tried = _without_other_turns(list(points.where(faults_nearby[BRIEF : -BRIEF - 1] > 0)))
    for index, point in enumerate(tried):
        previous = tried[index - 1] if index else None
        if point.status == (previous.status if previous else "ok"):
            continue
        repeats = index + 1 < len(tried) and tried[index + 1].status == point.status
        yield Change(
            _KINDS[point.status],
            point.position,
            previous.position if previous else None,
            point.position,
            point.epoch,
            (previous or point).epoch,
            confirmed=repeats or point.faults > 1 or point.status == "ok",
            same_build=same_build(previous, point) if previous else None,
        )


def _without_other_turns(points: list[Point]) -> list[Point]:
    """Where epochs take turns, one that works is no repair of one that goes on failing."""
    hidden: set[int] = set()
    latest: dict[str, int] = {}
    for index, point in enumerate(points):
        last = latest.get(point.epoch, index)
        if point.status != "ok" and points[last].status != "ok" and index - last <= BRIEF:
            hidden.update(range(last + 1, index))
        latest[point.epoch] = index
    return [p for index, p in enumerate(points) if p.status != "ok" or index not in hidden]
