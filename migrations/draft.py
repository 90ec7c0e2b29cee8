"""Drafts the next migration from the tables: `python migrations/draft.py "Add a column."`."""

import sys
import tempfile
from contextlib import closing

from alembic import command
from alembic.script import ScriptDirectory

from opwatch.store import schema

config = schema.alembic_config()
number = int(ScriptDirectory.from_config(config).get_current_head() or 0) + 1
with (
    tempfile.TemporaryDirectory() as folder,
    closing(schema.open_database(f"sqlite:///{folder}/draft.db")) as database,
    database.write() as db,
):
    config.attributes["connection"] = db
    command.revision(config, sys.argv[1], autogenerate=True, rev_id=f"{number:04}")
