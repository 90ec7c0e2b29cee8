"""`opwatch-agent accept`: let an intended slowdown through the gate."""

from typing import Annotated

import typer

from opwatch_agent.cli.project import Project


def accept(
    commit: Annotated[
        str | None, typer.Argument(metavar="[SHA]", help="Default: the checkout's commit.")
    ] = None,
    project: Project = None,
    series: Annotated[
        str, typer.Option(metavar="GLOB", help="The series that may be slower.")
    ] = "*",
    note: Annotated[str, typer.Option(help="Why the slowdown is intended.")] = "",
) -> None:
    """Accept an intended slowdown for one commit."""
    from opwatch_agent import checkout
    from opwatch_agent.client import Client
    from opwatch_agent.terminal import say
    from opwatch_agent.wire.text import short

    repo = checkout.here()
    sha = checkout.revision(repo, commit)
    with Client() as server:
        server.accept(checkout.project_name(repo, project), sha, series, note)
    say(f"Accepted for {short(sha)}: slowdowns in the series that match {series}")
