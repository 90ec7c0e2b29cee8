"""`opwatch session`: list and revoke."""

from typing import Annotated

import typer

from opwatch.cli.arguments import as_name
from opwatch.cli.context import open_database, print_table, say
from opwatch.services.access import sessions
from opwatch.store import sessions as session_store

app = typer.Typer(help="Manage the sessions of people who have signed in.", no_args_is_help=True)


@app.command("list")
def list_sessions() -> None:
    """List who is signed in, once for each browser."""
    with open_database() as database, database.read() as db:
        rows = [
            (session.name, session.role, f"{session.expires_at:%Y-%m-%d %H:%M} UTC")
            for session in session_store.live(db)
        ]
    print_table(("name", "role", "expires"), rows)


@app.command()
def revoke(
    name: Annotated[str, typer.Argument(help="From `opwatch session list`.", callback=as_name)],
) -> None:
    """Sign a person out of every browser, at once and on every replica."""
    with open_database() as database, database.write() as db:
        sessions.revoke(db, name)
    say(f"Signed {name} out.")
