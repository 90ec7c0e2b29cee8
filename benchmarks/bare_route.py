"""The baseline for ingest: a route that validates a run and inserts its rows in one transaction.

It has the server's driver settings, so it syncs alike, but no token, no index and no analysis.
"""

import argparse
import json
import statistics

import sqlalchemy as sa
import uvicorn
from fastapi import FastAPI

from opwatch.cli.serve import listen
from opwatch.settings import Settings
from opwatch.store.database import Database
from opwatch_agent.wire import Run

_TEXTS = ("run", "sha", "device", "name", "params", "unit", "samples")
_ROWS = sa.Table(
    "bare_results",
    sa.MetaData(),
    *(sa.Column(name, sa.Text) for name in _TEXTS),
    sa.Column("value", sa.Double),
)


def create_app(database: Database) -> FastAPI:
    app = FastAPI()

    @app.post("/api/v1/runs", status_code=201)
    def upload(run: Run) -> int:
        rows = [
            {
                "run": run.id,
                "sha": run.commit.sha,
                "device": run.device.name,
                "name": result.name,
                "params": json.dumps(result.params),
                "unit": result.unit,
                "samples": json.dumps(result.samples),
                "value": statistics.median(result.samples or ()),
            }
            for result in run.results
        ]
        with database.write() as db:
            db.execute(sa.insert(_ROWS), rows)
        return len(rows)

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    listener = listen("127.0.0.1", parser.parse_args().port)
    database = Database(Settings().database_url)
    _ROWS.create(database.engine)
    uvicorn.Server(uvicorn.Config(create_app(database), log_level="warning")).run([listener])


if __name__ == "__main__":
    main()
