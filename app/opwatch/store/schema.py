"""Creating and upgrading the schema."""

from typing import TYPE_CHECKING

import sqlalchemy as sa

from opwatch.errors import Conflict, Unavailable
from opwatch.resources import MIGRATIONS
from opwatch.store import analysis_tables, job_tables, notification_tables, tables
from opwatch.store.database import Database, Db

if TYPE_CHECKING:
    from alembic.config import Config

# Importing these modules is what fills the metadata.
_TABLE_MODULES = (tables, analysis_tables, job_tables, notification_tables)
metadata = tables.metadata

_UPGRADE_LOCK = int.from_bytes(b"opwatch")


def open_database(url: str) -> Database:
    """Connect, and bring the schema up to date. Several processes may do so at once."""
    database = Database(url)
    try:
        upgrade(database)
    except Unavailable as error:
        database.close()
        raise Unavailable(
            f"{error}\n  It is {database.name}. Check it, and OPWATCH_DATABASE_URL."
        ) from None
    except BaseException:
        database.close()
        raise
    return database


def upgrade(database: Database) -> None:
    with database.read() as db:
        present = set(sa.inspect(db).get_table_names())
        if "alembic_version" in present:
            if _is_up_to_date(db):
                return
        elif taken := present & metadata.tables.keys():
            raise Conflict(
                f"{database.name} holds another program's tables ({', '.join(sorted(taken))}). "
                "Give opwatch a database of its own."
            )
    # Most starts have nothing to migrate, and need not wait for Alembic and the migrations to load.
    from alembic import command

    config = alembic_config()
    with database.migrate() as db:
        if not database.is_sqlite:
            db.execute(sa.select(sa.func.pg_advisory_xact_lock(_UPGRADE_LOCK)))
        config.attributes["connection"] = db
        command.upgrade(config, "head")


def alembic_config() -> "Config":
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    return config


def versions() -> list[str]:
    """Those of the migrations, oldest first. Each file's name begins with its version."""
    return sorted(file.name.partition("_")[0] for file in MIGRATIONS.glob("versions/[0-9]*.py"))


def _is_up_to_date(db: Db) -> bool:
    version, known = db.scalar(sa.text("SELECT version_num FROM alembic_version")), versions()
    if version and version not in known:
        raise Conflict(
            f"the database has schema version {version}, from a newer release of opwatch. "
            "It was left untouched: upgrade opwatch to open it."
        )
    return bool(version == known[-1])
