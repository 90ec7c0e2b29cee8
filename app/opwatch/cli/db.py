"""`opwatch db`: upgrade, back up, restore, copy and prune."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from opwatch.cli.arguments import as_project
from opwatch.cli.confirmation import Yes, ask, carry_out
from opwatch.cli.context import open_database, say
from opwatch.errors import Invalid
from opwatch.services.access import projects
from opwatch.services.admin import backups, removal
from opwatch.store import schema
from opwatch_agent.wire.text import counted

app = typer.Typer(help="Look after the database.", no_args_is_help=True)


@app.command()
def upgrade() -> None:
    """Create or upgrade the schema. Every other command does so too."""
    with open_database() as database:
        say(f"{database.url} is up to date.")


@app.command()
def backup(file: Annotated[Path, typer.Argument(help="A new file.")]) -> None:
    """Write the whole database to one SQLite file. The server can go on serving."""
    with open_database() as database:
        backups.back_up(database, file)
        with database.read() as db:
            count = len(projects.visible_to(db, None))
    say(f"Backed up {database.url}, which holds {counted(count, 'project')}, to {file}.")


@app.command()
def restore(file: Annotated[Path, typer.Argument(help="A backup.")], yes: Yes = False) -> None:
    """Replace the whole database with a backup."""
    with backups.open_backup(file) as source, open_database() as database:
        ask(backups.losses(database), yes)
        backups.copy(source, database)
    say(f"Restored {file} to {database.url}.")


@app.command()
def copy(
    target: Annotated[str, typer.Argument(metavar="URL", help="The database to copy to.")],
    yes: Yes = False,
) -> None:
    """Copy the whole database to another, such as from SQLite to PostgreSQL."""
    with open_database() as database, closing(schema.open_database(target)) as other:
        if other.url != database.url:
            ask(backups.losses(other), yes)
        backups.copy(database, other)
    say(f"Copied {database.url} to {other.url}.")


@app.command()
def prune(
    samples_days: Annotated[
        int | None, typer.Option(min=0, max=removal.MOST_DAYS, help="Delete older samples.")
    ] = None,
    branches_days: Annotated[
        int | None,
        typer.Option(min=0, max=removal.MOST_DAYS, help="Delete branches with no run for so long."),
    ] = None,
    project: Annotated[
        str | None, typer.Option(help="By default, every project.", callback=as_project)
    ] = None,
    yes: Yes = False,
) -> None:
    """Delete old samples and dead branches. The points of every other branch stay."""
    if samples_days is None and branches_days is None:
        raise Invalid("say what to prune, with --samples-days or --branches-days")
    pruned = carry_out(
        project, lambda db, stored: removal.prune(db, stored, samples_days, branches_days), yes
    )
    say("Pruned." if pruned else "Nothing is that old.")
