"""`opwatch-agent report`: what changed between two releases."""

from enum import StrEnum
from typing import Annotated

import typer

from opwatch_agent.cli.project import Project


class Format(StrEnum):
    MARKDOWN = "markdown"
    JSON = "json"


def report(
    base: Annotated[str, typer.Argument(metavar="BASE", help="The earlier release or commit.")],
    head: Annotated[str, typer.Argument(metavar="HEAD", help="The later one.")],
    project: Project = None,
    format: Annotated[
        Format, typer.Option("--format", case_sensitive=False, help="What to print.")
    ] = Format.MARKDOWN,
) -> None:
    """Say what changed between two releases, as Markdown for release notes.

    In a checkout, BASE and HEAD may be anything that git understands, such as v1.1 or HEAD.
    """
    from opwatch_agent import checkout
    from opwatch_agent.client import Client

    repo = checkout.here()
    name = checkout.project_name(repo, project)
    base, head = (checkout.revision(repo, text) for text in (base, head))
    with Client() as server:
        if format == Format.JSON:
            typer.echo(server.report(name, base, head).model_dump_json(indent=2, ensure_ascii=True))
        else:
            typer.echo(server.release_notes(name, base, head).encode(), nl=False)
