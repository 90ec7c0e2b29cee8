"""Building databases of millions of results in minutes.

One period of the workload is ingested, and its rows are copied to each later period. They are the
rows that ingest would write, but for each run's digest, which only a repeated upload reads. The
worker then analyses all of them. PostgreSQL gets a copy of what SQLite holds.
"""

import sqlite3
import sys
from contextlib import closing

import psycopg
import sqlalchemy as sa

from benchmarks import workload
from benchmarks.servers import Databases
from benchmarks.workload import DEVICES, PERIOD, PROJECT
from opwatch.cli.context import tune_interpreter
from opwatch.services import worker
from opwatch.services.access import projects
from opwatch.services.ingest import graphs, storing, validation
from opwatch.settings import Settings
from opwatch.store import packing
from opwatch.store.database import Db
from opwatch.store.schema import metadata, open_database
from opwatch.store.tables import results, run_bodies, runs
from opwatch_agent.wire import CommitGraph, Run


def ensure(where: Databases, name: str, length: int) -> None:
    """Build a history of this many commits, unless the folder has it from an earlier time."""
    done = where.folder / f"{name}.{'sqlite' if where.port is None else 'postgresql'}.done"
    if done.exists():
        return
    if where.port is not None:
        ensure(Databases(where.folder), name, length)
    print(f"Building {where.url(name)}", file=sys.stderr)
    if where.port is None:
        _build(where.create(name), length)
    else:
        copy_to_postgresql(f"{where.folder / name}.db", where.create(name))
    done.touch()


def _build(url: str, length: int) -> None:
    tune_interpreter()
    limits = Settings()
    with closing(open_database(url)) as database:
        with database.write() as db:
            for run in workload.runs(range(PERIOD)):
                storing.store(db, validation.prepare(Run.model_validate_json(run), limits))
        for start in range(PERIOD, length, PERIOD):
            graph = {"commits": [workload.commit(start + offset) for offset in range(PERIOD)]}
            with database.write() as db:
                graphs.store(db, PROJECT, CommitGraph.model_validate(graph), limits)
                _repeat_period(db, start)
        with database.write() as db:
            projects.reanalyse(db, PROJECT)
        worker.drain(database)


def _repeat_period(db: Db, start: int) -> None:
    """Copy the first period's runs to the commits from `start` on. Ids follow commits' numbers."""
    count, shift = PERIOD * DEVICES, start * DEVICES
    headers, bodies = [], []
    for row in db.execute(sa.select(runs, run_bodies).join(run_bodies).where(runs.c.id <= count)):
        number, device = divmod(row.id + shift - 1, DEVICES)
        header = workload.header(number, device)
        moved = {
            "id": row.id + shift,
            "public_id": header["id"],
            "commit_id": row.commit_id + start,
            "started_at": workload.time_of(number),
        }
        headers.append({name: getattr(row, name) for name in runs.c.keys()} | moved)  # noqa: SIM118
        document = packing.pack_json(packing.unpack_json(row.document) | header)
        bodies.append({"run_id": row.id + shift, "document": document, "samples": row.samples})
    db.execute(sa.insert(runs), headers)
    db.execute(sa.insert(run_bodies), bodies)
    columns = {column.name: column for column in results.c} | {"run_id": results.c.run_id + shift}
    first = sa.select(*columns.values()).where(results.c.run_id <= count)
    db.execute(sa.insert(results).from_select(list(columns), first))


def copy_to_postgresql(path: str, url: str) -> None:
    """As `opwatch db copy` does, but by PostgreSQL's COPY."""
    open_database(url).close()
    with closing(sqlite3.connect(path)) as source, psycopg.connect(url) as target:
        for table in metadata.sorted_tables:
            names = ", ".join(f'"{column.name}"' for column in table.c)
            with target.cursor().copy(f"COPY {table.name} ({names}) FROM STDIN") as copy:
                for row in source.execute(f"SELECT {names} FROM {table.name}"):
                    copy.write_row(row)
            if table.autoincrement_column is not None:
                sequence = f"pg_get_serial_sequence('{table.name}', 'id')"
                target.execute(f"SELECT setval({sequence}, max(id)) FROM {table.name}")
