"""Backups, restores and copies. Each owns its transactions, and reads one snapshot.

A backup is a SQLite database, whichever kind it was taken from.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import URL

from opwatch.errors import Conflict, Invalid
from opwatch.services.admin.scratch_folder import scratch_folder
from opwatch.store import copying, projects, tokens
from opwatch.store.database import Database
from opwatch.store.schema import open_database


def back_up(database: Database, path: Path) -> None:
    """Write a backup while the server goes on. The file appears whole or not at all."""
    if path.exists():
        raise Conflict(f"{path} exists: name a new file")
    if not path.parent.is_dir():
        raise Invalid(f"there is no folder {path.parent}: create it, or name another file")
    with scratch_folder(path.parent) as folder:
        draft = Path(folder, "backup.db")
        if database.is_sqlite:
            copying.vacuum_into(database, draft)
        else:
            with closing(open_database(_url(draft))) as target:
                copy(database, target)
        # It holds the secrets that sign webhooks.
        draft.chmod(0o600)
        draft.replace(path)


@contextmanager
def open_backup(path: Path) -> Iterator[Database]:
    """A backup at this release's schema. The file itself is left as it is."""
    if not path.is_file():
        raise Invalid(f"there is no file {path}")
    if (log := Path(f"{path}-wal")).exists() and log.stat().st_size:
        raise Invalid(
            f"{path} is a database whose newest writes are in {log.name}: "
            "make a backup of it with `opwatch db backup`, and restore that"
        )
    with scratch_folder(Path(tempfile.gettempdir())) as folder:
        url = _url(shutil.copyfile(path, Path(folder, "backup.db")))
        with closing(Database(url)) as database:
            is_backup = copying.is_whole(database)
        if not is_backup:
            raise Invalid(f"{path} is not a whole opwatch backup: `opwatch db backup` makes one")
        with closing(open_database(url)) as database:
            yield database


def copy(source: Database, target: Database) -> None:
    """Replace all that the target holds."""
    if source.url == target.url:
        raise Invalid("the source and the target are the same database")
    with source.read() as reading, target.write() as writing:
        copying.replace_all(reading, writing)


def losses(target: Database) -> list[str]:
    """What a copy into this database would destroy."""
    with target.read() as db:
        held = [f"the project {project.name}" for project in projects.every(db)]
        held += [f"the token {token.name}" for token in tokens.every(db) if not token.revoked_at]
    return [f"Replace all of {target.url}, which holds {', '.join(held)}."] if held else []


def _url(path: Path) -> str:
    return URL.create("sqlite", database=str(path)).render_as_string()
