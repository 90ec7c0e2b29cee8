"""What commands start from: the settings and the database."""

import logging
from contextlib import closing

from pydantic import ValidationError

from opwatch.errors import Invalid
from opwatch.settings import Settings
from opwatch.store import schema
from opwatch.store.database import Database


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        first = error.errors()[0]
        raise Invalid(first["msg"], f"OPWATCH_{first['loc'][0]}".upper()) from None


def open_database(settings: Settings | None = None) -> closing[Database]:
    return closing(schema.open_database((settings or load_settings()).database_url))


def start_logging() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("alembic").setLevel(logging.WARNING)
