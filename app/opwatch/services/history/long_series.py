"""Reading only the points of a long series that a chart draws.

Every value is read, as plain columns. The runs behind them are read only for the points that stay.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from opwatch.analysis.order import FirstParentLine
from opwatch.analysis.thinning import kept_indices
from opwatch.services.history import points
from opwatch.services.history.points import STATUS_PRECEDENCE, Points
from opwatch.store import runs
from opwatch.store.database import Db
from opwatch.store.results import STATUSES
from opwatch.store.series import StoredSeries

_RANKS = np.array([STATUS_PRECEDENCE.index(status) for status in STATUSES])
_OK = STATUSES.index("ok")


def thinned(
    db: Db,
    line: FirstParentLine,
    wanted: Sequence[StoredSeries],
    span: tuple[int, int],
    most: int,
    steps: Collection[int],
) -> tuple[Points, dict[int, int]]:
    """By series id, about `most` of its points within `span`, and how many it has there.

    A build's series cannot be read in this way, since its successes are not results.
    """
    sources = points.sources_of(db, wanted)
    kept: dict[int, set[int]] = {}
    totals: dict[int, int] = {}
    by_device: defaultdict[int, set[int]] = defaultdict(set)
    for stored in wanted:
        rows = runs.counted_values(db, sources[stored.id])
        kept[stored.id], totals[stored.id] = _positions_to_keep(line, rows, span, most, steps)
        by_device[stored.device_id] |= kept[stored.id]
    return {
        key: [point for point in series_points if point.position in kept[key]]
        for key, series_points in points.at(db, line, wanted, by_device).items()
    }, totals


def _positions_to_keep(
    line: FirstParentLine,
    rows: NDArray[np.void],
    span: tuple[int, int],
    most: int,
    steps: Collection[int],
) -> tuple[set[int], int]:
    """Also how many points these results make."""
    if not len(rows):
        return set(), 0
    commit_ids, epochs, statuses = rows["commit_id"].tolist(), rows["epoch"], rows["status"]
    positions = np.fromiter(map(line.positions.get, commit_ids, repeat(-1)), np.int64)
    values = np.where((statuses == _OK) & np.isfinite(rows["value"]), rows["value"], np.nan)

    # The results of one commit in one epoch make one point. Those without a value sort last.
    order = np.lexsort((values, epochs, positions))
    order = order[(span[0] <= positions[order]) & (positions[order] <= span[1])]
    positions, epochs, values = positions[order], epochs[order], values[order]
    starts = np.flatnonzero(np.diff(positions, prepend=-1) | np.diff(epochs, prepend=-1))
    valued = np.add.reduceat(~np.isnan(values), starts, dtype=np.int64)
    medians = (values[starts + np.maximum(valued - 1, 0) // 2] + values[starts + valued // 2]) / 2
    ranks = np.minimum.reduceat(_RANKS[statuses[order]], starts)

    kept = starts[kept_indices(positions[starts], medians, ranks, most, steps)]
    _, epoch_starts = np.unique(epochs, return_index=True)
    return {*positions[kept].tolist(), *positions[epoch_starts].tolist()}, len(starts)
