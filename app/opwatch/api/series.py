"""Series and their points."""

from typing import Annotated

from fastapi import APIRouter, Query

from opwatch.api.csv_format import ALSO_CSV, Format, in_format
from opwatch.api.dependencies import Id, ReadableProject, Snapshot
from opwatch.api.paging import LARGEST_PAGE, Cursor, Limit
from opwatch.services.history import series
from opwatch.store.series import SeriesFilter
from opwatch_agent.wire.answers import Page, Point, Series

router = APIRouter(prefix="/projects/{project}/series", tags=["series"])


@router.get("", responses=ALSO_CSV)
def list_series(
    project: ReadableProject,
    db: Snapshot,
    device: str | None = None,
    backend: str | None = None,
    variant: str | None = None,
    suite: str | None = None,
    name: str | None = None,
    metric: str | None = None,
    q: Annotated[str | None, Query(max_length=200, description="Words to find anywhere")] = None,
    limit: Limit = LARGEST_PAGE,
    cursor: Cursor = None,
    format: Format = "json",
) -> Page[Series]:
    wanted = SeriesFilter(device, backend, variant, suite, name, metric, q=q)
    return in_format(series.page(db, project, wanted, limit, cursor or 0), Series, format)


@router.get("/{series_id}")
def read_series(project: ReadableProject, series_id: Id, db: Snapshot) -> Series:
    return series.get(db, project, series_id).item


@router.get("/{series_id}/points", responses=ALSO_CSV)
def list_points(
    project: ReadableProject,
    series_id: Id,
    db: Snapshot,
    branch: str | None = None,
    limit: Limit = LARGEST_PAGE,
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,10}-[0-9]{1,6}$")] = None,
    format: Format = "json",
) -> Page[Point]:
    """The newest points of a branch, oldest first. `next` goes further back."""
    page = series.page_of_points(db, project, series_id, branch, limit, cursor)
    return in_format(page, Point, format)
