"""Listing series, and paging back through their points."""

from opwatch.analysis.order import FirstParentLine
from opwatch.errors import Invalid, NotFound
from opwatch.services.history import branches, points
from opwatch.store import series
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.series import SeriesFilter, StoredSeries
from opwatch_agent.wire.answers import Page, Point, Series


def get(db: Db, project: Project, series_id: int) -> StoredSeries:
    stored = series.find(db, project.id, series_id)
    if stored is None:
        raise NotFound(f"{project.name} has no series {series_id}")
    return stored


def page(db: Db, project: Project, wanted: SeriesFilter, limit: int, after: int) -> Page[Series]:
    matches = series.search(db, project.id, wanted, after=after, limit=limit + 1)
    items = [stored.item for stored in matches[:limit]]
    return Page(items=items, next=str(items[-1].id) if len(matches) > limit else None)


def page_of_points(
    db: Db, project: Project, series_id: int, branch: str | None, limit: int, cursor: str | None
) -> Page[Point]:
    """The newest points before the cursor, oldest first.

    A cursor is a commit's id and how many of its points, one an epoch, are still to come. So it
    keeps its place when runs arrive between two pages.
    """
    stored = get(db, project, series_id)
    line = branches.of(db, project).line(branch)
    end, left = None, 0
    if cursor:
        commit_id, _, count = cursor.partition("-")
        end, left = line.positions.get(int(commit_id)), int(count or 0)
        if end is None:
            raise Invalid("its commit is not on this branch: start again without it", "cursor")
    # One more tells whether a page follows, and the cursor's own commit may not count.
    newest = points.newest(db, line, [stored], limit + 1 + len(_epochs(line, end)), end)
    measured = [point for point in newest[stored.id] if point.values]
    earlier = [point for point in measured if point.position != end]
    measured = measured[: len(earlier) + left]
    shown, rest = measured[-limit:], measured[:-limit]
    items = [
        Point(commit=line.sha(p.position), epoch=p.epoch, value=p.value, runs=len(p.values))
        for p in shown
    ]
    if not rest:
        return Page(items=items)
    oldest = shown[0].position
    remaining = sum(point.position == oldest for point in rest)
    return Page(items=items, next=f"{line.commits[oldest]}-{remaining}")


def _epochs(line: FirstParentLine, position: int | None) -> set[str]:
    measured = () if position is None else line.graph[line.commits[position]].measured
    return {epoch for _, epoch in measured}
