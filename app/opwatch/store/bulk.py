"""Writing many rows at once.

SQLite runs one statement for each row. PostgreSQL would plan each of those afresh, so it gets a
single statement, with an array for each column.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from opwatch.store import dialect
from opwatch.store.database import Db
from opwatch.store.dialect import built_once, is_sqlite

# Each has the same keys, which are names of columns.
Rows = Sequence[Mapping[str, Any]]
_Names = tuple[str, ...]


def insert(db: Db, table: sa.Table, rows: Rows) -> None:
    _write(db, _insert, table, rows)


def upsert(db: Db, table: sa.Table, rows: Rows) -> None:
    """Add the rows, in the place of any that have their primary keys."""
    _write(db, _upsert, table, rows)


def update(db: Db, table: sa.Table, rows: Rows) -> None:
    """Overwrite the rows that have these ids, if they still exist."""
    _write(db, _update, table, rows)


def insert_numbers(db: Db, table: sa.Table, columns: Mapping[str, Sequence[Any]]) -> None:
    """A quicker `insert`, for plain numbers that are given column by column."""
    if is_sqlite(db):
        names, marks = ", ".join(columns), ", ".join("?" * len(columns))
        rows = list(zip(*columns.values(), strict=True))
        db.exec_driver_sql(f"INSERT INTO {table.name} ({names}) VALUES ({marks})", rows)
    else:
        arrays = {_parameter(name): values for name, values in columns.items()}
        db.execute(_insert(db, table, tuple(columns)), arrays)


def _write(
    db: Db, build: Callable[[Db, sa.Table, _Names], sa.Executable], table: sa.Table, rows: Rows
) -> None:
    if not rows:
        return
    names = {name: _parameter(name) for name in rows[0]}
    statement = build(db, table, tuple(names))
    if is_sqlite(db):
        db.execute(statement, [{key: row[name] for name, key in names.items()} for row in rows])
    else:
        db.execute(statement, {key: [row[name] for row in rows] for name, key in names.items()})


def _parameter(name: str) -> str:
    # SQLAlchemy keeps the columns' own names for itself.
    return f"given_{name}"


def _given(db: Db, table: sa.Table, names: _Names) -> dict[str, sa.ColumnElement[Any]]:
    """By column, what stands for the value of a row that is written."""
    if is_sqlite(db):
        return {name: sa.bindparam(_parameter(name), type_=table.c[name].type) for name in names}
    arrays = (
        sa.bindparam(_parameter(name), type_=dialect.array_of(table.c[name].type)) for name in names
    )
    return dict(sa.func.unnest(*arrays).table_valued(*names).render_derived().c.items())


@built_once
def _insert(db: Db, table: sa.Table, names: _Names) -> dialect.Upsert:
    # Without a WHERE, SQLite would take ON CONFLICT for a part of the SELECT.
    given = sa.select(*_given(db, table, names).values()).where(sa.true())
    return dialect.upsert(db, table).from_select(names, given)


@built_once
def _upsert(db: Db, table: sa.Table, names: _Names) -> sa.Insert:
    statement = _insert(db, table, names)
    others = {name: statement.excluded[name] for name in names if not table.c[name].primary_key}
    return statement.on_conflict_do_update(index_elements=table.primary_key, set_=others)


@built_once
def _update(db: Db, table: sa.Table, names: _Names) -> sa.Update:
    given = _given(db, table, names)
    return sa.update(table).where(table.c.id == given.pop("id")).values(given)
