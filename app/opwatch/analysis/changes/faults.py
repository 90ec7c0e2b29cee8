"""Where a series turns wrong or failed, and where it is repaired."""

from collections.abc import Iterator, Sequence

from opwatch.analysis.changes.levels import BRIEF, same_build
from opwatch.analysis.model import Change, ChangeKind, Point

_KINDS: dict[str, ChangeKind] = {"wrong": "wrong_result", "failed": "failure", "ok": "repair"}


def fault_changes(points: Sequence[Point]) -> Iterator[Change]:
    if all(point.status == "ok" for point in points):
        return
    tried = _without_other_turns([point for point in points if point.status != "skipped"])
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
