"""The few constructs that SQLite and PostgreSQL spell differently."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import reduce
from typing import Any, TypeVar, TypeVarTuple

import numpy as np
import pydantic_core
import sqlalchemy as sa
from numpy.typing import NDArray
from sqlalchemy.dialects import postgresql, sqlite

from opwatch.store.database import Db, Query, Row

Statement = TypeVar("Statement", bound=sa.Executable)
Shape = TypeVarTuple("Shape")
Upsert = sqlite.Insert | postgresql.Insert


class UtcTime(sa.TypeDecorator[datetime]):
    """A moment, kept in UTC without an offset so that no session's time zone can move it."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class _JsonList(sa.TypeDecorator[list[Any]]):
    """A list that SQLite takes as one parameter, and reads as a subquery."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: list[Any] | None, dialect: sa.Dialect) -> str:
        return json.dumps(value)

    def bind_expression(self, bindparam: sa.BindParameter[Any]) -> sa.ColumnElement[Any]:
        return sa.select(sa.func.json_each(bindparam).table_valued("value")).scalar_subquery()


class _Numbers(sa.TypeDecorator[list[Any]]):
    """A PostgreSQL array of numbers, sent as text: psycopg would convert them one by one."""

    impl = postgresql.ARRAY
    cache_ok = True

    def __init__(self, item_type: sa.types.TypeEngine[Any]) -> None:
        super().__init__(item_type)
        # SQLAlchemy keys its compiled statements by the attributes that are named as arguments.
        self.item_type = item_type

    def bind_processor(self, dialect: sa.Dialect) -> Callable[[Any], str]:
        return lambda numbers: "{" + pydantic_core.to_json(numbers)[1:-1].decode() + "}"


def is_sqlite(db: Db) -> bool:
    return db.dialect.name == "sqlite"


def built_once(build: Callable[[Db, *Shape], Statement]) -> Callable[[Db, *Shape], Statement]:
    """Keep a statement for each kind of database. Building one takes longer than running it."""
    built: dict[tuple[str, *Shape], Statement] = {}

    def statement(db: Db, *shape: *Shape) -> Statement:
        key = (db.dialect.name, *shape)
        if key not in built:
            built[key] = build(db, *shape)
        return built[key]

    return statement


def among(
    db: Db, column: sa.ColumnElement[Any], values: Iterable[int] | Iterable[str]
) -> sa.ColumnElement[bool]:
    """`column IN values` with one bound parameter, so that any number of values fits."""
    return _among(db, column, sa.literal(list(values), _list_type(db, column)))


def among_parameter(db: Db, column: sa.ColumnElement[Any], name: str) -> sa.ColumnElement[bool]:
    """`among`, for a list that is given under this name when the statement runs."""
    return _among(db, column, sa.bindparam(name, type_=_list_type(db, column)))


def rows_among(
    db: Db, query: Query, column: sa.Column[Any], values: Iterable[int], **given: Any
) -> Sequence[Row]:
    """The rows of a query that have one of these values. The query must be a module's constant."""
    return db.execute(_narrowed(db, query, column), given | {"among": list(values)}).all()


@built_once
def _narrowed(db: Db, query: Query, column: sa.Column[Any]) -> Query:
    return query.where(among_parameter(db, column, "among"))


def _among(
    db: Db, column: sa.ColumnElement[Any], values: sa.BindParameter[Any]
) -> sa.ColumnElement[bool]:
    return column.bool_op("IN")(values) if is_sqlite(db) else column == sa.any_(values)


def _list_type(db: Db, column: sa.ColumnElement[Any]) -> sa.types.TypeEngine[Any]:
    return _JsonList() if is_sqlite(db) else array_of(column.type)


def array_of(item_type: sa.types.TypeEngine[Any]) -> sa.types.TypeEngine[Any]:
    """The type of a parameter that gives PostgreSQL a list."""
    is_plain = isinstance(item_type, sa.Integer | sa.Double | sa.Boolean)
    return _Numbers(item_type) if is_plain else postgresql.ARRAY(item_type, dimensions=1)


def upsert(db: Db, table: sa.Table) -> Upsert:
    """An INSERT that takes ON CONFLICT."""
    return sqlite.insert(table) if is_sqlite(db) else postgresql.insert(table)


def select_for_array(db: Db, columns: Sequence[sa.ColumnElement[Any]]) -> Query:
    """A query for `read_array`, of numbers that are never null."""
    if is_sqlite(db):
        # The driver takes twice as long to give a row for each record.
        return sa.select(
            *(
                sa.func.pack_doubles(column)
                if isinstance(column.type, sa.Double)
                else sa.func.group_concat(column)
                for column in columns
            )
        )
    senders = {sa.Double: "float8send", sa.Integer: "int4send", sa.SmallInteger: "int2send"}
    fields = [getattr(sa.func, senders[type(column.type)])(column) for column in columns]
    record = reduce(lambda left, right: left.op("||")(right), fields)
    return sa.select(sa.func.string_agg(record, sa.literal_column("''::bytea")))


def read_array(
    db: Db, query: Query, record: np.dtype[np.void], given: Mapping[str, Any]
) -> NDArray[np.void]:
    """Many rows of plain numbers as one array, by each driver's quickest way."""
    packed = db.execute(query, given).one()
    if not packed[0]:
        return np.empty(0, record)
    if not is_sqlite(db):
        return np.frombuffer(packed[0], record.newbyteorder(">")).astype(record)
    columns = [
        np.frombuffer(part) if isinstance(part, bytes) else np.fromstring(part, np.int64, sep=",")
        for part in packed
    ]
    return np.rec.fromarrays(columns, record).view(record, np.ndarray)
