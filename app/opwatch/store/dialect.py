"""The few constructs that SQLite and PostgreSQL spell differently."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from opwatch.store.database import Db


class UtcTime(sa.TypeDecorator[datetime]):
    """A moment, kept in UTC without an offset so that no session's time zone can move it."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def is_sqlite(db: Db) -> bool:
    return db.dialect.name == "sqlite"


def among(
    db: Db, column: sa.ColumnElement[Any], values: Iterable[int] | Iterable[str]
) -> sa.ColumnElement[bool]:
    """`column IN values` with one bound parameter, so that any number of values fits."""
    if is_sqlite(db):
        listed = sa.func.json_each(json.dumps(list(values))).table_valued("value")
        return column.in_(sa.select(listed.c.value))
    return column == sa.any_(sa.literal(list(values), postgresql.ARRAY(column.type)))


def upsert(db: Db, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that takes ON CONFLICT."""
    return sqlite.insert(table) if is_sqlite(db) else postgresql.insert(table)


def insert_columns(db: Db, table: sa.Table, columns: Mapping[str, Sequence[Any]]) -> None:
    """Insert many rows of plain numbers, given column by column, by each driver's quickest way."""
    names = ", ".join(columns)
    rows = zip(*columns.values(), strict=True)
    if is_sqlite(db):
        marks = ", ".join("?" * len(columns))
        db.exec_driver_sql(f"INSERT INTO {table.name} ({names}) VALUES ({marks})", list(rows))
        return
    arrays = [
        sa.cast(list(values), postgresql.ARRAY(table.c[name].type))
        for name, values in columns.items()
    ]
    unnested = sa.func.unnest(*arrays).table_valued(*columns).render_derived()
    db.execute(sa.insert(table).from_select(list(columns), sa.select(unnested)))
