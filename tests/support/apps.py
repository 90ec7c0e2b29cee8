"""The server's application in the tests' own process, without its set-up costs."""

import json

import sqlalchemy as sa

from opwatch.server import create_app
from opwatch.services import worker
from opwatch.services.ingest import storing, validation
from opwatch.store.schema import open_database
from opwatch_agent.wire import Run
from support.api import Api

_FIRST = {}
_RUNS_BY_ROUTE = 5


class InProcessApi(Api):
    """The API of an application in this process, whose worker runs when it is asked to."""

    def __init__(self, http):
        self._state = http.app.state
        super().__init__(http, lambda: worker.drain(self._state.database))

    def upload(self, *runs):
        """Of a long history, all but the first runs go straight to what the route calls."""
        super().upload(*runs[:_RUNS_BY_ROUTE])
        for run in runs[_RUNS_BY_ROUTE:]:
            upload = validation.prepare(
                Run.model_validate_json(json.dumps(run)), self._state.settings
            )
            with self._state.database.write() as db:
                assert storing.store(db, upload)


def quick_app(settings, database):
    """A new application. FastAPI takes long to prepare routes, so all share the first one's."""
    app = create_app(settings, database)
    app.router = _FIRST.setdefault("router", app.router)
    return app


def quick_database(url):
    """A database that does not wait for the disk, which only matters if the power fails."""
    database = open_database(url)
    if database.is_sqlite:
        sa.event.listen(database.engine, "checkout", _stop_syncing)
    return database


def share_compiled_statements():
    """Each test has new engines, and each would otherwise compile the same SQL again."""
    statements = _Statements()

    @sa.event.listens_for(sa.Engine, "engine_connect")
    def use_them(connection):
        connection.execution_options(compiled_cache=statements)


class _Statements(dict):
    """SQLAlchemy's key begins with the engine's own dialect. Here its name stands in for it."""

    def get(self, key):
        return super().get((key[0].name, *key[1:]))

    def __setitem__(self, key, compiled):
        super().__setitem__((key[0].name, *key[1:]), compiled)


def _stop_syncing(connection, *_):
    connection.execute("PRAGMA synchronous = OFF")
