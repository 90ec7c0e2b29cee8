"""Reading one device's results as a table of series by commits, without an object for each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from opwatch.analysis.verdicts.arrays import Floats, Ints
from opwatch.services.history import run_results
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.results import SPREAD_UNIT, STATUSES
from opwatch.store.runs import StoredRun


@dataclass(frozen=True)
class Grid:
    """A cell is a point that is made of good, positive results. It is NaN if there are none."""

    # In rising order, one for each row: the series with such a point in the last column.
    series_ids: Ints
    values: Floats
    spreads: Floats
    # How many results make the point, and the sum of their logarithms' squared deviations.
    counts: NDArray[np.int32]
    scatter: Floats
    # The other results: wrong, failed, skipped, or without a positive value.
    others: NDArray[np.void]
    columns_of_others: Ints

    def repeated(self) -> "Grid":
        """With one more column, in which a single run repeats the last column's values."""
        rows = len(self.series_ids)
        return replace(
            self,
            values=np.column_stack([self.values, self.values[:, -1]]),
            spreads=np.column_stack([self.spreads, self.spreads[:, -1]]),
            counts=np.column_stack([self.counts, np.ones(rows, np.int32)]),
            scatter=np.column_stack([self.scatter, np.zeros(rows)]),
        )


def read(
    db: Db, project: Project, wanted: Sequence[tuple[Sequence[int], Sequence[StoredRun]]]
) -> list[Grid]:
    """A grid for each pair of commit ids and runs.

    A grid has a column for each commit. Its runs are of those and one epoch, in order of id.
    """
    stored = run_results.read(db, project, [runs for _, runs in wanted])
    return [_grid(*pair, own) for pair, own in zip(wanted, stored, strict=True)]


def _grid(commit_ids: Sequence[int], runs: Sequence[StoredRun], stored: NDArray[np.void]) -> Grid:
    column_of = {commit_id: column for column, commit_id in enumerate(commit_ids)}
    run_ids = np.array([run.id for run in runs])
    run_columns = np.array([column_of[run.commit_id] for run in runs])
    columns = run_columns[run_ids.searchsorted(stored["run_id"])]
    is_good = (stored["status"] == STATUSES.index("ok")) & (stored["value"] > 0)
    others, columns_of_others = stored[~is_good], columns[~is_good]

    series_ids = np.unique(stored["series_id"][is_good & (columns == len(commit_ids) - 1)])
    is_kept = is_good & np.isin(stored["series_id"], series_ids)
    stored, shape = stored[is_kept], (len(series_ids), len(commit_ids))
    cells = series_ids.searchsorted(stored["series_id"]) * shape[1] + columns[is_kept]
    counts = np.bincount(cells, minlength=shape[0] * shape[1]).astype(np.int32)
    has_spread = stored["spread"] >= 0
    values = medians(cells, stored["value"], counts.size)
    spreads = medians(cells[has_spread], stored["spread"][has_spread] * SPREAD_UNIT, counts.size)
    is_rerun = counts[cells] > 1
    scatter = _scatter(cells[is_rerun], np.log(stored["value"][is_rerun]), counts)
    return Grid(
        series_ids.astype(np.int64),
        values.reshape(shape),
        spreads.reshape(shape),
        counts.reshape(shape),
        scatter.reshape(shape),
        others,
        columns_of_others,
    )


def medians(cells: Ints, values: Floats, size: int) -> Floats:
    """For each of `size` cells, the median of the values that fall into it, or NaN."""
    middles = np.full(size, np.nan)
    middles[cells] = values
    is_shared = np.bincount(cells, minlength=size)[cells] > 1
    if is_shared.any():
        cells, values = cells[is_shared], values[is_shared]
        ordered = values[np.lexsort((values, cells))]
        shared, counts = np.unique(cells, return_counts=True)
        starts = counts.cumsum() - counts
        middles[shared] = (ordered[starts + (counts - 1) // 2] + ordered[starts + counts // 2]) / 2
    return middles


def _scatter(cells: Ints, logs: Floats, counts: NDArray[np.int32]) -> Floats:
    means = np.bincount(cells, logs, counts.size)[cells] / counts[cells]
    return np.bincount(cells, (logs - means) ** 2, counts.size).astype(np.float64, copy=False)
