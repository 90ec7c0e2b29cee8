"""The narrow rows that hold each result's value."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from opwatch.store import bulk
from opwatch.store.database import Db, Query, Row
from opwatch.store.dialect import (
    among,
    among_parameter,
    built_once,
    read_array,
    select_for_array,
)
from opwatch.store.tables import results
from opwatch_agent.wire import Status

# A status is stored as its index here.
STATUSES: tuple[Status, ...] = ("ok", "wrong", "failed", "skipped")
# A spread is stored in these parts of the value.
SPREAD_UNIT = 1e-6
_MOST_SAMPLES = 2**15 - 1
_WIDEST_SPREAD = 2**31 - 1
# SQLite joins at most 500 selects, and a statement is kept for every number of them.
_BLOCKS_A_STATEMENT = 64

RECORD = np.dtype(
    [("run_id", "i4"), ("series_id", "i4"), ("value", "f8"), ("spread", "i4"), ("status", "i2")]
)

_Block = tuple[Collection[int], Collection[int]]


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
    bulk.insert_numbers(db, results, columns)


def of_runs(db: Db, blocks: Iterable[_Block]) -> list[Row]:
    """The results in each block of distinct series ids by run ids."""
    filled = [(series_ids, run_ids) for series_ids, run_ids in blocks if series_ids and run_ids]
    rows: list[Row] = []
    for start in range(0, len(filled), _BLOCKS_A_STATEMENT):
        batch = filled[start : start + _BLOCKS_A_STATEMENT]
        unbroken = all(max(ids) - min(ids) < len(ids) for ids, _ in batch)
        given: dict[str, Any] = {}
        for index, (series_ids, run_ids) in enumerate(batch):
            given |= {f"runs{index}": list(run_ids), f"series{index}": list(series_ids)}
            given |= {f"first{index}": min(series_ids), f"last{index}": max(series_ids)}
        rows += db.execute(_blocks(db, len(batch), unbroken), given).all()
    return rows


def as_array(db: Db, run_ids: Collection[int]) -> NDArray[np.void]:
    """These runs' results, with the fields of `RECORD`. A missing value or spread is -1."""
    return read_array(db, _records(db), RECORD, {"runs": list(run_ids)})


@built_once
def _records(db: Db) -> Query:
    columns = [
        sa.func.coalesce(column, sa.literal_column("-1")) if column.nullable else column
        for column in results.c[RECORD.names or ()]
    ]
    return select_for_array(db, columns).where(among_parameter(db, results.c.run_id, "runs"))


def count_faults(db: Db, run_ids: Collection[int]) -> Counter[tuple[int, Status]]:
    """By run id and status, how many of these runs' results are wrong or failed."""
    faulty = results.c.status.in_([STATUSES.index("wrong"), STATUSES.index("failed")])
    query = (
        sa.select(results.c.run_id, results.c.status, sa.func.count())
        .where(among(db, results.c.run_id, run_ids), faulty)
        .group_by(results.c.run_id, results.c.status)
    )
    return Counter(
        {(run_id, STATUSES[status]): count for run_id, status, count in db.execute(query)}
    )


@built_once
def _blocks(db: Db, count: int, unbroken: bool) -> sa.CompoundSelect[*tuple[Any, ...]]:
    def block(index: int) -> Query:
        first, last = (sa.bindparam(f"{end}{index}", type_=sa.Integer) for end in ("first", "last"))
        return sa.select(results).where(
            among_parameter(db, results.c.run_id, f"runs{index}"),
            # Series that were created together take one probe of the key a run, not one a result.
            results.c.series_id.between(first, last)
            if unbroken
            else among_parameter(db, results.c.series_id, f"series{index}"),
        )

    return sa.union_all(*map(block, range(count)))
