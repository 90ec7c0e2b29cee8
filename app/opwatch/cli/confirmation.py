"""Showing what a destructive command will do, and asking first."""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from opwatch.cli.context import open_database, say
from opwatch.errors import Invalid
from opwatch.services.access import projects
from opwatch.services.admin.plan import Planner

Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]


def ask(effects: Sequence[str], yes: bool) -> None:
    """Returns only if the command may go on."""
    for effect in effects:
        say(effect)
    if not effects or yes:
        return
    typer.echo("This cannot be undone. Go on? [y/N] ", err=True, nl=False)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Invalid("nothing was changed: answer y, or pass --yes")


def carry_out(name: str | None, planner: Planner, yes: bool) -> bool:
    """Plan for one project, or for all, ask, and apply. Returns whether it had any effect."""
    with open_database() as database:
        with database.read() as db:
            chosen = [projects.get(db, name)] if name else projects.visible_to(db, None)
            effects = [effect for stored in chosen for effect in planner(db, stored).effects]
        ask(effects, yes)
        for stored in chosen:
            with database.write() as db:
                planner(db, projects.revise(db, stored.name)).apply()
    return bool(effects)
