"""`opwatch token`: create, list and revoke."""

from typing import Annotated

import typer

from opwatch.cli.arguments import Name, as_name, as_project
from opwatch.cli.context import load_settings, open_database, print_table, say
from opwatch.services.access import tokens
from opwatch.services.ingest import validation
from opwatch.store import tokens as token_store
from opwatch.store.tokens import Role

app = typer.Typer(help="Manage the tokens that agents, CI and people use.", no_args_is_help=True)


@app.command()
def create(
    name: Annotated[
        str,
        typer.Argument(help="Who uses it. Triage is recorded under this name.", callback=as_name),
    ],
    role: Annotated[Role, typer.Option(help="Each role adds to the one before.")] = "write",
    project: Annotated[
        str | None, typer.Option(help="Limit it to one project.", callback=as_project)
    ] = None,
) -> None:
    """Print a new token. It is shown only this once."""
    validation.check_name(name, load_settings(), "name")
    with open_database() as database, database.write() as db:
        secret = tokens.create(db, name, role, project)
    typer.echo(secret)


@app.command("list")
def list_tokens() -> None:
    """List tokens by name."""
    with open_database() as database, database.read() as db:
        stored = token_store.every(db)
    rows = [
        (
            token.name,
            token.role,
            token.project or "(all)",
            token.created_at.date(),
            token.revoked_at.date() if token.revoked_at else "",
        )
        for token in stored
    ]
    print_table(("name", "role", "project", "created", "revoked"), rows)


@app.command()
def revoke(name: Name) -> None:
    """Make a token useless, at once and on every replica."""
    with open_database() as database, database.write() as db:
        tokens.revoke(db, name)
    say(f"Revoked {name!r}.")
