"""The narrow rows that hold each result's value."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from opwatch.store.database import Db, Row
from opwatch.store.dialect import among, insert_columns
from opwatch.store.tables import results
from opwatch_agent.wire import Status

# A status is stored as its index here.
STATUSES: tuple[Status, ...] = ("ok", "wrong", "failed", "skipped")
# A spread is stored in these parts of the value.
SPREAD_UNIT = 1e-6
_MOST_SAMPLES = 2**15 - 1
_WIDEST_SPREAD = 2**31 - 1
# SQLite allows 500 terms in a compound SELECT.
_MOST_TERMS = 200


def add(
    db: Db,
    run_id: int,
    series_ids: Sequence[int],
    values: Sequence[float | None],
    spreads: Sequence[float | None],
    sample_counts: Sequence[int],
    statuses: Sequence[Status],
) -> None:
    columns: dict[str, Sequence[Any]] = {
        "series_id": series_ids,
        "run_id": [run_id] * len(series_ids),
        "value": values,
        "spread": [
            None if spread is None else round(min(spread / SPREAD_UNIT, _WIDEST_SPREAD))
            for spread in spreads
        ],
        "sample_count": [min(count, _MOST_SAMPLES) for count in sample_counts],
        "status": [STATUSES.index(status) for status in statuses],
    }
    insert_columns(db, results, columns)


def of_runs(db: Db, blocks: Sequence[tuple[Collection[int], Collection[int]]]) -> list[Row]:
    """The results in each block of series ids by run ids. Each is one probe of the primary key."""
    selects = [
        sa.select(results).where(
            among(db, results.c.series_id, series_ids), among(db, results.c.run_id, run_ids)
        )
        for series_ids, run_ids in blocks
        if series_ids and run_ids
    ]
    rows: list[Row] = []
    for start in range(0, len(selects), _MOST_TERMS):
        rows += db.execute(sa.union_all(*selects[start : start + _MOST_TERMS])).all()
    return rows


def of_series(db: Db, series_ids: Iterable[int]) -> Sequence[Row]:
    return db.execute(sa.select(results).where(among(db, results.c.series_id, series_ids))).all()
