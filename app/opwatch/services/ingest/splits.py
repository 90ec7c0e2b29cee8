"""Noticing that a run drops a series and starts a look-alike, which would hide a change."""

from collections.abc import Collection

from opwatch.analysis.changes import look_alikes
from opwatch.services.history.splits import as_case
from opwatch.store import series, splits
from opwatch.store.database import Db

# How many of the device's runs are searched for the dropped series.
_NEWEST_RUNS = 200


def record(db: Db, project_id: int, device_id: int, run_id: int, started: Collection[int]) -> None:
    """Call it once the device's newest run, which started these series, is stored."""
    newest_first = splits.dropped_series(db, device_id, _NEWEST_RUNS)
    if not newest_first:
        return
    cases = {
        stored.id: as_case(stored.item)
        for stored in series.by_ids(db, [*started, *newest_first])
        if stored.item.metric and not stored.item.control
    }
    pairs = look_alikes.pair(
        (cases[series_id] for series_id in started if series_id in cases),
        (cases[series_id] for series_id in newest_first if series_id in cases),
    )
    splits.add(db, project_id, run_id, pairs)
