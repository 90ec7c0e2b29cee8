"""`opwatch token`: create, list and revoke."""

from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from opwatch.cli.context import open_database
from opwatch.services import tokens
from opwatch.store import tokens as token_store
from opwatch.store.tokens import Role

app = typer.Typer(help="Manage the tokens that agents, CI and people use.", no_args_is_help=True)


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="Who uses it. Triage is recorded under this name.")],
    role: Annotated[Role, typer.Option(help="Each role adds to the one before.")] = "write",
    project: Annotated[str | None, typer.Option(help="Limit it to one project.")] = None,
) -> None:
    """Print a new token. It is shown only this once."""
    with open_database() as database, database.write() as db:
        secret = tokens.create(db, name, role, project)
    typer.echo(secret)


@app.command("list")
def list_tokens() -> None:
    """List tokens by name."""
    with open_database() as database, database.read() as db:
        found = token_store.every(db)
    table = Table("name", "role", "project", "created", "revoked", box=None)
    for token in found:
        revoked = f"{token.revoked_at:%Y-%m-%d}" if token.revoked_at else ""
        created = f"{token.created_at:%Y-%m-%d}"
        table.add_row(token.name, token.role, token.project or "(all)", created, revoked)
    Console(markup=False, emoji=False, highlight=False).print(table)


@app.command()
def revoke(name: str) -> None:
    """Make a token useless, at once and on every replica."""
    with open_database() as database, database.write() as db:
        tokens.revoke(db, name)
    typer.echo(f"Revoked {name!r}.", err=True)
