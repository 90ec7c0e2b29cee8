"""Letting time pass for a database, and so for every process that uses it."""

from datetime import timedelta

import sqlalchemy as sa

from opwatch.store.analysis_tables import analyses, leases
from opwatch.store.dialect import UtcTime
from opwatch.store.tables import metadata

# These count seconds on the database's own clock, which no Python library can move.
_IN_SECONDS = (leases.c.until, analyses.c.claimed_until)


def let_pass(database, **interval):
    """Move every stored time back. To the server that is the same as its clock moving on."""
    passed = timedelta(**interval)
    columns = [column for table in metadata.tables.values() for column in table.columns]
    with database.write() as db:
        for column in (column for column in columns if isinstance(column.type, UtcTime)):
            # Oldest first, so that none is moved twice.
            for time in sorted(filter(None, db.scalars(sa.select(column).distinct()))):
                db.execute(column.table.update().where(column == time), {column.key: time - passed})
        for column in _IN_SECONDS:
            db.execute(column.table.update().values({column: column - passed.total_seconds()}))
