"""What many series are, at a small part of the cost of reading each one."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from opwatch.store.database import Db, Query
from opwatch.store.dialect import among, among_parameter, built_once
from opwatch.store.tables import cases, series
from opwatch_agent.wire import Better
from opwatch_agent.wire.answers import case_title


class Kind(NamedTuple):
    """Series that agree on these fields."""

    device_id: int
    suite: str
    metric: str
    variant: str
    unit: str
    better: Better | None
    control: bool
    ids: NDArray[np.int64]


class CaseName(NamedTuple):
    name: str
    title: str
    metric: str
    series_ids: list[int]


@built_once
def _kinds(db: Db) -> Query:
    fields = (
        series.c.device_id,
        *cases.c["suite", "metric"],
        *series.c["variant", "unit", "better", "control"],
    )
    return (
        sa.select(*fields, sa.func.aggregate_strings(sa.cast(series.c.id, sa.Text), ","))
        .join_from(series, cases, series.c.case_id == cases.c.id)
        .where(among_parameter(db, series.c.id, "ids"), series.c.joined_to.is_(None))
        .group_by(*fields)
    )


def of(db: Db, ids: Iterable[int]) -> list[Kind]:
    rows = db.execute(_kinds(db), {"ids": list(ids)})
    return [Kind._make([*row[:-1], np.fromstring(row[-1], np.int64, sep=",")]) for row in rows]


def names(db: Db, ids: Iterable[int]) -> list[CaseName]:
    """The cases of these series."""
    query = (
        sa.select(*cases.c["suite", "name", "params", "metric"])
        .add_columns(sa.func.aggregate_strings(sa.cast(series.c.id, sa.Text), ","))
        .join_from(series, cases, series.c.case_id == cases.c.id)
        .where(among(db, series.c.id, ids))
        .group_by(cases.c.id)
    )
    return [
        CaseName(name, case_title(suite, name, params), metric, list(map(int, listed.split(","))))
        for suite, name, params, metric, listed in db.execute(query)
    ]
