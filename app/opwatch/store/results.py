"""The narrow rows that hold each result's value."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from opwatch.store.database import Db, Query, Row
from opwatch.store.dialect import among_parameter, built_once, insert_columns
from opwatch.store.tables import results
from opwatch_agent.wire import Status

# A status is stored as its index here.
STATUSES: tuple[Status, ...] = ("ok", "wrong", "failed", "skipped")
# A spread is stored in these parts of the value.
SPREAD_UNIT = 1e-6
_MOST_SAMPLES = 2**15 - 1
_WIDEST_SPREAD = 2**31 - 1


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


@built_once
def _block(db: Db) -> Query:
    return sa.select(results).where(
        among_parameter(db, results.c.run_id, "runs"),
        among_parameter(db, results.c.series_id, "series"),
    )


@built_once
def _unbroken_block(db: Db) -> Query:
    return sa.select(results).where(
        among_parameter(db, results.c.run_id, "runs"),
        results.c.series_id.between(sa.bindparam("first"), sa.bindparam("last")),
    )


def of_runs(db: Db, blocks: Iterable[tuple[Collection[int], Collection[int]]]) -> list[Row]:
    """The results in each block of distinct series ids by run ids."""
    rows: list[Row] = []
    for series_ids, run_ids in blocks:
        if not (series_ids and run_ids):
            continue
        first, last = min(series_ids), max(series_ids)
        # Series that were created together take one probe of the key a run, not one a result.
        query = _unbroken_block if last - first < len(series_ids) else _block
        given = {"runs": list(run_ids), "series": list(series_ids), "first": first, "last": last}
        rows += db.execute(query(db), given).all()
    return rows
