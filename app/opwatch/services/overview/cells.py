"""Where series stand at a commit: each one's newest result up to it, and whether that is stale."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from opwatch.analysis.changes.heads import MISSED_WITH_SUITE
from opwatch.analysis.model import Point
from opwatch.analysis.order import FirstParentLine
from opwatch.services import history
from opwatch.services.history import points
from opwatch.services.history.points import Points, Window
from opwatch.services.overview import rates
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.series import StoredSeries
from opwatch_agent.wire.overview import Cell, CellStatus

# How many of a series' newest points show how often it is measured.
_CADENCE_POINTS = 4


@dataclass(frozen=True)
class Place:
    """A commit on a line that holds its history. The position is -1 on an empty line."""

    line: FirstParentLine
    position: int

    @property
    def sha(self) -> str | None:
        return self.line.sha(self.position) if self.position >= 0 else None


def place_of(db: Db, project: Project, revision: str | None) -> Place:
    """Without a revision, it is the default branch's newest measured commit."""
    known = history.of(db, project)
    if not revision:
        return Place(known.trunk, known.trunk.measured[-1] if known.trunk.measured else -1)
    commit_id = history.get_commit(db, project, revision, "commit")
    line = known.line_holding(commit_id)
    return Place(line, line.positions[commit_id])


def newest_points(db: Db, place: Place, wanted: Sequence[StoredSeries]) -> dict[int, Point]:
    """By series id, its newest point of any status, if it has one."""
    # Most have one at their device's newest commit, so that is read first.
    positions = {}
    for device_id in {stored.device_id for stored in wanted}:
        measured = place.line.measured_by(device_id)
        positions[device_id] = measured[: bisect_right(measured, place.position)][-1:]
    recent = points.at(db, place.line, wanted, positions)
    recent |= _recent(db, place, [stored for stored in wanted if not recent[stored.id]], 1)
    return {key: _deciding(series_points) for key, series_points in recent.items() if series_points}


def at(
    db: Db, project: Project, place: Place, wanted: Sequence[StoredSeries], *, with_rates: bool
) -> list[Cell]:
    """A cell for each of these series that has been tried by then."""
    line, newest = place.line, newest_points(db, place, wanted)
    measured = [(stored, newest[stored.id]) for stored in wanted if stored.id in newest]
    stale = _stale(db, place, measured)
    rated = rates.at_points(db, project, line, place.position, measured) if with_rates else {}

    def cell(stored: StoredSeries, point: Point) -> Cell:
        status: CellStatus = "stale" if stored.id in stale else point.status
        return Cell(
            series=stored.item,
            status=status,
            value=point.value if point.status == "ok" and point.values else None,
            commit=line.sha(point.position),
            **vars(rated[stored.id]) if stored.id in rated else {},
        )

    return [cell(stored, point) for stored, point in measured]


def _recent(db: Db, place: Place, wanted: Sequence[StoredSeries], count: int) -> Points:
    if not wanted:
        return {}
    end = place.position

    def suffices(window: Window) -> bool:
        return not window.cut_before or sum(p.position <= end for p in window.points) >= count

    windows = points.around(db, place.line, wanted, (end, end), (count, 0), suffices)
    return {
        key: [point for point in window.points if point.position <= end]
        for key, window in windows.items()
    }


def _deciding(series_points: Sequence[Point]) -> Point:
    """A commit may have a point in several epochs. A wrong one spoils it, as in the gate."""
    last = series_points[-1]
    if len(series_points) == 1:
        return last
    same_commit = (point for point in reversed(series_points) if point.position == last.position)
    return min(same_commit, key=lambda point: points.STATUS_PRECEDENCE.index(point.status))


def _stale(db: Db, place: Place, measured: Sequence[tuple[StoredSeries, Point]]) -> set[int]:
    """The good series that the project has gone on without, for several of their own intervals."""
    commits = place.line.measured
    newest = bisect_right(commits, place.position) - 1
    behind = [
        stored
        for stored, point in measured
        if point.status == "ok"
        and newest - bisect_left(commits, point.position) >= MISSED_WITH_SUITE
    ]
    stale = set()
    for key, recent in _recent(db, place, behind, _CADENCE_POINTS).items():
        ranks = [bisect_left(commits, point.position) for point in recent[-_CADENCE_POINTS:]]
        interval = max((later - rank for rank, later in pairwise(ranks)), default=0) or 1
        if newest - ranks[-1] >= MISSED_WITH_SUITE * interval:
            stale.add(key)
    return stale
