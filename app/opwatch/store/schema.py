"""Creating and upgrading the schema."""

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from opwatch.errors import Conflict, Unavailable
from opwatch.resources import MIGRATIONS
from opwatch.store import analysis_tables, job_tables, notification_tables, tables
from opwatch.store.database import Database, Db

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
    config = alembic_config()
    scripts = ScriptDirectory.from_config(config)
    with database.read() as db:
        if _known_version(db, scripts) == scripts.get_current_head():
            return
        present = set(sa.inspect(db).get_table_names())
        if "alembic_version" not in present and (taken := present & metadata.tables.keys()):
            raise Conflict(
                f"{database.name} holds another program's tables ({', '.join(sorted(taken))}). "
                "Give opwatch a database of its own."
            )
    with database.migrate() as db:
        if not database.is_sqlite:
            db.execute(sa.select(sa.func.pg_advisory_xact_lock(_UPGRADE_LOCK)))
        config.attributes["connection"] = db
        command.upgrade(config, "head")


def alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    return config


def _known_version(db: Db, scripts: ScriptDirectory) -> str | None:
    version = MigrationContext.configure(db).get_current_revision()
    if version and version not in {script.revision for script in scripts.walk_revisions()}:
        raise Conflict(
            f"the database has schema version {version}, from a newer release of opwatch. "
            "It was left untouched: upgrade opwatch to open it."
        )
    return version
