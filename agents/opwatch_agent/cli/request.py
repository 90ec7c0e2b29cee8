"""`opwatch-agent request`: ask the lab to measure a commit."""

from typing import Annotated

import typer

from opwatch_agent.cli.project import Project


def request(
    commit: Annotated[str, typer.Argument(metavar="SHA", help="A commit that has been pushed.")],
    project: Project = None,
    branch: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Where its runs are filed. Default: the checkout's."),
    ] = None,
    device: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Measure only on this device. May be repeated."),
    ] = None,
) -> None:
    """Ask the lab to measure a commit and its merge base.

    The two are measured in turn, enough times for a verdict. Prints the request's number.
    A commit off the watched branch needs a `ci` token, and a watch file that allows it.
    """
    from opwatch_agent import checkout
    from opwatch_agent.client import Client, gating

    repo = checkout.here()
    name, sha = checkout.project_name(repo, project), checkout.revision(repo, commit)
    with Client() as server:
        gating.send_ancestry(server, name, repo, sha)
        status = gating.request(server, name, repo, sha, branch, device or [])
    typer.echo(status.id)
    if status.state == "failed":
        raise typer.Exit(2)
