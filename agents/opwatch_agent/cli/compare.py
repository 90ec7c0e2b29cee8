"""`opwatch-agent compare`: the differences between two commits."""

from typing import Annotated

import typer

from opwatch_agent import reports
from opwatch_agent.cli.project import Project


def compare(
    base: Annotated[str, typer.Argument(metavar="BASE", help="The commit to compare against.")],
    head: Annotated[str, typer.Argument(metavar="HEAD", help="The commit to judge.")],
    project: Project = None,
    format: reports.FormatOption = reports.Format.TABLE,
) -> None:
    """Show the differences between two commits.

    In a checkout, BASE and HEAD may be anything that git understands, such as main or HEAD~3.
    Exits with 0 whatever the differences are: `gate` is the command that fails.
    """
    from opwatch_agent import checkout
    from opwatch_agent.client import Client
    from opwatch_agent.wire.report import Report
    from opwatch_agent.wire.text import short

    repo = checkout.here()
    base, head = (checkout.revision(repo, text) for text in (base, head))
    with Client() as server:
        answer = server.comparison(checkout.project_name(repo, project), base, head)
    report = Report.of_comparison(f"{short(head)} against {short(base)}", answer)
    reports.show(report, answer, format)
