"""The matrix as a table, with a summary of each of its columns."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from pydantic import Field

from opwatch.analysis.means import mean_slowdown
from opwatch.services.overview import matrix
from opwatch.services.overview.matrix import Selection
from opwatch.services.views.paging import Paging, paging
from opwatch.store import browsing, devices
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Answer
from opwatch_agent.wire.overview import Cell
from opwatch_agent.wire.text import natural_key

# With more series than this, only a page's own cases are read, and the summary covers those.
_MOST_SUMMARISED = 6000


class Column(Answer):
    device: str
    backend: str
    variant: str
    statuses: dict[str, int]
    """How many of the summarised cases have each status, with `never` for no result at all."""
    is_baseline: bool
    speedup: float | None
    """The geometric mean over times and rates, without controls and stale results."""
    cases: int
    """How many cases are in that mean."""
    cells: list[Cell] = Field(exclude=True)


class MatrixView(Answer):
    commit: str | None
    columns: list[Column]
    rows: list[list[Cell | None]]
    """For each case, its cell in each column."""
    summarised: int
    """How many cases the columns' summaries cover."""
    stale: set[int] = Field(exclude=True)
    """The ids of the series that are stale."""
    paging: Paging

    @property
    def cells(self) -> list[Cell]:
        return [cell for row in self.rows for cell in row if cell]


def of(
    db: Db,
    project: Project,
    selection: Selection,
    page: int,
    size: int | None,
    *,
    by_name: bool,
    with_rates: bool,
) -> MatrixView:
    """Unless they are `by_name`, the cases that are broken or changed most come first."""
    wanted = selection.cases
    if by_name:
        case_ids = browsing.cases_by_name(db, project.id, wanted)
    else:
        count = browsing.count_cases(db, project.id, wanted)
        case_ids = browsing.ranked_cases(db, project.id, wanted, 0, count)
    part = paging(page, size, len(case_ids))
    is_large = browsing.has_more_series(db, project.id, wanted, _MOST_SUMMARISED)
    read_ids = part.of(case_ids) if is_large else case_ids
    cells = matrix.of_cases(db, project, selection, read_ids, with_rates=with_rates)

    by_column: defaultdict[tuple[str, str, str], dict[int, Cell]] = defaultdict(dict)
    for cell in cells:
        item = cell.series
        by_column[item.device, item.backend, item.variant][item.case] = cell
    keys = sorted(by_column, key=lambda key: tuple(map(natural_key, key)))
    tried = {cell.series.case for cell in cells}
    stale = {cell.series.id for cell in cells if cell.status == "stale"}
    return MatrixView(
        commit=selection.place.sha,
        columns=[
            _column(list(by_column[key].values()), len(tried), stale, selection) for key in keys
        ],
        rows=[
            [by_column[key].get(case) for key in keys]
            for case in part.of(case_ids)
            if case in tried
        ],
        summarised=len(tried),
        stale=stale,
        paging=part,
    )


def baselines(db: Db, project: Project) -> list[str]:
    """Everything that a speed-up can be taken over."""
    names = {
        "backend": browsing.backends(db, project.id),
        "variant": browsing.variants(db, project.id),
        "device": [device.name for device in devices.active(db, project.id).values()],
    }
    if len(names["backend"]) < 2:
        del names["backend"]
    if len(names["device"]) < 2:
        del names["device"]
    # The build without a variant is a baseline too, where there are others.
    names["variant"][:0] = [""] if names["variant"] else []
    return [f"{kind}:{name}" for kind, known in names.items() for name in known]


def _column(cells: Sequence[Cell], cases: int, stale: set[int], selection: Selection) -> Column:
    item = cells[0].series
    # As a ratio of values, a speed-up is itself for a rate and its inverse for a time.
    mean = mean_slowdown(
        (cell.series, cell.speedup if cell.series.better == "higher" else 1 / cell.speedup)
        for cell in cells
        if cell.speedup and stale.isdisjoint((cell.series.id, cell.baseline))
    )
    return Column(
        device=item.device,
        backend=item.backend,
        variant=item.variant,
        statuses={**Counter(cell.status for cell in cells), "never": cases - len(cells)},
        is_baseline=bool(selection.baseline and selection.baseline.holds(item)),
        speedup=mean.slowdown and 1 / mean.slowdown,
        cases=mean.cases,
        cells=list(cells),
    )
