"""Copying a whole database into another, of either kind."""

from pathlib import Path

import sqlalchemy as sa

from opwatch.store import projects
from opwatch.store.database import Database, Db
from opwatch.store.dialect import is_sqlite
from opwatch.store.schema import metadata

_ROWS_AT_ONCE = 2000


def replace_all(source: Db, target: Db) -> None:
    """Make the target's rows those of the source. Both have this release's schema."""
    if is_sqlite(target):
        for table in reversed(metadata.sorted_tables):
            target.execute(sa.delete(table))
    else:
        target.exec_driver_sql(f"TRUNCATE {', '.join(metadata.tables)}")
    for table in metadata.sorted_tables:
        rows = source.execute(sa.select(table).execution_options(yield_per=_ROWS_AT_ONCE))
        for part in rows.mappings().partitions():
            target.execute(sa.insert(table), [dict(row) for row in part])
        if not is_sqlite(target) and (column := table.autoincrement_column) is not None:
            sequence = sa.func.pg_get_serial_sequence(table.name, column.name)
            target.execute(sa.select(sa.func.setval(sequence, sa.func.max(column))))
    for project in projects.every(target):
        projects.void_cached_history(target, project.id)


def vacuum_into(database: Database, path: Path) -> None:
    """SQLite's own copy of one snapshot, which is much quicker than copying rows."""
    with database.engine.connect() as db:
        db.exec_driver_sql("VACUUM INTO ?", (str(path),))


def is_opwatch(db: Db) -> bool:
    return {"alembic_version", "results"} <= set(sa.inspect(db).get_table_names())
