"""The server's application in the tests' own process, without its set-up costs."""

import sqlalchemy as sa

from opwatch.server import create_app
from opwatch.store.schema import open_database

_ROUTERS = {}


def quick_app(settings, database):
    """A new application. FastAPI takes long to prepare routes, so equal settings share them."""
    app = create_app(settings, database)
    key = repr(settings.model_dump(exclude={"database_url"}))
    app.router = _ROUTERS.setdefault(key, app.router)
    return app


def quick_database(url):
    """A database that does not wait for the disk, which only matters if the power fails."""
    database = open_database(url)
    if database.is_sqlite:
        sa.event.listen(database.engine, "checkout", _stop_syncing)
    return database


def _stop_syncing(connection, *_):
    connection.execute("PRAGMA synchronous = OFF")
