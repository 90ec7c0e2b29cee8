"""Copying a whole database into another, of either kind."""

from pathlib import Path

import sqlalchemy as sa

from opwatch.errors import Unavailable
from opwatch.store import bulk, projects
from opwatch.store.database import Database, Db
from opwatch.store.dialect import is_sqlite
from opwatch.store.schema import metadata
from opwatch.store.tables import results

_ROWS_AT_ONCE = 2000


def replace_all(source: Db, target: Db) -> None:
    """Make the target's rows those of the source. Both have this release's schema."""
    if not is_sqlite(target):
        # Writers begin with one of these, and so wait. Readers go on, which with TRUNCATE they
        # would not: they would see empty tables, or deadlock with it.
        target.exec_driver_sql("LOCK TABLE projects, tokens IN EXCLUSIVE MODE")
    for table in reversed(metadata.sorted_tables):
        target.execute(sa.delete(table))
    for table in metadata.sorted_tables:
        rows = source.execute(sa.select(table).execution_options(yield_per=_ROWS_AT_ONCE))
        for part in rows.mappings().partitions():
            if table is results:
                columns = {key: [row[key] for row in part] for key in part[0]}
                bulk.insert_numbers(target, table, columns)
            else:
                target.execute(sa.insert(table), [dict(row) for row in part])
        if not is_sqlite(target) and (column := table.autoincrement_column) is not None:
            sequence = sa.func.pg_get_serial_sequence(table.name, column.name)
            # Never back, since an agent may still hold the id of a job that is now gone.
            last = sa.func.greatest(sa.func.max(column), sa.func.nextval(sequence))
            target.execute(sa.select(sa.func.setval(sequence, last)))
    for project in projects.every(target):
        projects.invalidate_cached_history(target, project.id)


def vacuum_into(database: Database, path: Path) -> None:
    """SQLite's own copy of one snapshot, which is much quicker than copying rows."""
    try:
        with database.engine.connect() as db:
            db.exec_driver_sql("VACUUM INTO ?", (str(path),))
    except sa.exc.DatabaseError as error:
        raise Unavailable(f"the backup could not be written: {error.orig}") from None


def is_whole(database: Database) -> bool:
    """Whether a SQLite file is an undamaged database of opwatch's."""
    try:
        with database.read() as db:
            tables = set(sa.inspect(db).get_table_names())
            verdict = db.exec_driver_sql("PRAGMA quick_check").scalar()
    except (sa.exc.DatabaseError, Unavailable):
        return False
    return verdict == "ok" and {"alembic_version", "results"} <= tables
