"""Connections and transactions, alike on SQLite and PostgreSQL."""

import sqlite3
import threading
from array import array
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, cast

import sqlalchemy as sa
import tenacity

from opwatch.errors import Invalid, Unavailable

Db = sa.Connection
Row = sa.Row[*tuple[Any, ...]]
Query = sa.Select[*tuple[Any, ...]]

# How many connections one process may hold at once.
POOL_SIZE = 16
_LOCK_WAIT_SECONDS = 20
_SQLITE_DAMAGE = (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT)
# What a standby answers to a write, during a failover.
_POSTGRES_READ_ONLY = "25006"


class Database:
    def __init__(self, url: str) -> None:
        self.url = _parse(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.engine = _sqlite_engine(self.url) if self.is_sqlite else _postgres_engine(self.url)
        # SQLite's own wait for its one writer polls, and lets the unlucky starve.
        self._writer = threading.Lock()

    @property
    def name(self) -> str:
        """Its URL without the password, which can be in the query too."""
        return self.url.set(drivername=self.url.get_backend_name(), query={}).render_as_string()

    @contextmanager
    def read(self) -> Iterator[Db]:
        """One consistent snapshot, which blocks no writer."""
        with self._connection() as db:
            if self.is_sqlite:
                db.exec_driver_sql("BEGIN")
            else:
                db.execution_options(isolation_level="REPEATABLE READ", postgresql_readonly=True)
            yield db

    @contextmanager
    def write(self) -> Iterator[Db]:
        """A transaction that is on disk when the block ends, or leaves nothing if it raises."""
        with self._turn_to_write(), self._connection() as db, db.begin():
            db.execution_options(writing=True)
            if self.is_sqlite:
                db.exec_driver_sql("BEGIN IMMEDIATE")
            yield db

    @contextmanager
    def migrate(self) -> Iterator[Db]:
        """A write that may alter tables."""
        if not self.is_sqlite:
            with self.write() as db:
                yield db
            return
        with self._turn_to_write(), self._connection() as db:
            # SQLite alters a table by copying and dropping it, and foreign keys would then delete
            # the rows that refer to it. This connection is closed afterwards, and not pooled.
            db.detach()
            with db.begin():
                db.exec_driver_sql("PRAGMA foreign_keys = OFF")
                db.exec_driver_sql("BEGIN IMMEDIATE")
                yield db

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _turn_to_write(self) -> Iterator[None]:
        if not self.is_sqlite:
            yield
            return
        if not self._writer.acquire(timeout=_LOCK_WAIT_SECONDS):
            raise Unavailable("the database is busy with other writes")
        try:
            yield
        finally:
            self._writer.release()

    @contextmanager
    def _connection(self) -> Iterator[Db]:
        try:
            with self.engine.connect() as db:
                yield db
        except sa.exc.TimeoutError as error:
            raise Unavailable("every connection to the database is in use") from error
        except sa.exc.DBAPIError as error:
            if not _is_out_of_order(error):
                raise
            cause = str(error.orig).partition("\n")[0]
            raise Unavailable(f"the database is not available: {cause}") from error


def _is_out_of_order(error: sa.exc.DBAPIError) -> bool:
    """Whether the database is at fault, and not the statement."""
    return (
        isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError)
        # It came while connecting, as a misspelt option in the URL does.
        or (error.statement is None and isinstance(error, sa.exc.ProgrammingError))
        or getattr(error.orig, "sqlite_errorcode", None) in _SQLITE_DAMAGE
        or getattr(error.orig, "sqlstate", None) == _POSTGRES_READ_ONLY
    )


def is_writing(db: Db) -> bool:
    return bool(db.get_execution_options().get("writing"))


def _parse(text: str) -> sa.URL:
    expected = "a database URL is sqlite:///PATH or postgresql://USER:PASSWORD@HOST/NAME"
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise Invalid(expected) from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise Invalid(expected)
    return url.set(
        drivername="sqlite", database=str(Path(url.database or "").expanduser().absolute())
    )


def _postgres_engine(url: sa.URL) -> sa.Engine:
    engine = sa.create_engine(
        url,
        pool_size=POOL_SIZE,
        max_overflow=2,
        pool_pre_ping=True,
        hide_parameters=True,
        connect_args={"connect_timeout": 10},
    )
    sa.event.listen(engine, "connect", _configure_postgres)
    return engine


def _configure_postgres(connection: Any, _record: Any) -> None:
    # A plan kept from when a table was small would go on scanning it whole as an import grows it.
    # So none is kept, but for those of foreign keys' checks, which must take their index.
    connection.prepare_threshold = None
    connection.execute("SET enable_seqscan = off; SET jit = off")
    connection.commit()


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    Path(url.database or "").parent.mkdir(parents=True, exist_ok=True)
    engine = sa.create_engine(
        url,
        pool_size=POOL_SIZE,
        max_overflow=2,
        # The most recently used connection has the warmest cache.
        pool_use_lifo=True,
        hide_parameters=True,
        # The driver would begin transactions late, and never for reads: `Database` begins them.
        connect_args={"isolation_level": None, "timeout": _LOCK_WAIT_SECONDS},
    )
    sa.event.listen(engine, "connect", _configure_sqlite)
    return engine


class _PackDoubles(list[float]):
    """An aggregate of SQLite's. Its own would turn the numbers into text, and round them."""

    step = list.append

    def finalize(self) -> bytes:
        return array("d", self).tobytes()


def _configure_sqlite(connection: sqlite3.Connection, _record: Any) -> None:
    connection.create_aggregate("pack_doubles", 1, cast(Any, _PackDoubles))
    with closing(connection.cursor()) as cursor:
        # Switching a new file to WAL ignores the busy timeout, so racing processes must retry.
        tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_busy),
            wait=tenacity.wait_random(max=0.1),
            stop=tenacity.stop_after_delay(_LOCK_WAIT_SECONDS),
            reraise=True,
        )(cursor.execute, "PRAGMA journal_mode = WAL")
        cursor.execute("PRAGMA synchronous = FULL")
        cursor.execute("PRAGMA foreign_keys = ON")


def _is_busy(error: BaseException) -> bool:
    return isinstance(error, sqlite3.Error) and error.sqlite_errorcode == sqlite3.SQLITE_BUSY
