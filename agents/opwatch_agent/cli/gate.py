"""`opwatch-agent gate`: the verdict on a commit, as an exit status."""

import math
from typing import Annotated

import typer

from opwatch_agent import reports
from opwatch_agent.cli.project import Project

_TABLE_ROWS = 50


def gate(
    head: Annotated[
        str | None, typer.Argument(metavar="[HEAD]", help="Default: the checkout's commit.")
    ] = None,
    project: Project = None,
    base: Annotated[
        str | None,
        typer.Option(metavar="COMMIT", help="Judge against this, in place of the merge base."),
    ] = None,
    require: Annotated[
        list[str] | None,
        typer.Option(metavar="DEVICE", help="A device that must report. May be repeated."),
    ] = None,
    wait: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How long to wait for results.")
    ] = 0,
    request: Annotated[
        bool, typer.Option("--request", help="Ask the lab to measure the commit first.")
    ] = False,
    branch: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Where requested runs go. Default: the checkout's."),
    ] = None,
    all_rows: Annotated[
        bool, typer.Option("--all", help="List every series in a long table or Markdown.")
    ] = False,
    format: reports.FormatOption = reports.Format.TABLE,
) -> None:
    """Judge a commit against its merge base, for CI.

    Exits with 0 for a pass, 1 for a fail, 2 for an error, and 3 if there is no verdict: results
    are still to come, or there is no baseline.
    """
    from opwatch_agent import checkout, git
    from opwatch_agent.client import Client, gating
    from opwatch_agent.terminal import warn
    from opwatch_agent.wire.doubt import MOST_NOTABLE_ROWS
    from opwatch_agent.wire.report import EXIT_CODES, Report

    is_short = not all_rows and format in (reports.Format.TABLE, reports.Format.MARKDOWN)
    most_rows = _TABLE_ROWS if format == reports.Format.TABLE else MOST_NOTABLE_ROWS
    repo = checkout.here()
    question = gating.Question(
        project=checkout.project_name(repo, project),
        head=checkout.revision(repo, head),
        base=checkout.revision(repo, base) if base else None,
        require=require or [],
        most_rows=most_rows if is_short else math.inf,
    )
    if repo and head is None and git.is_dirty(repo):
        warn("the verdict is on the commit, without your edits. `opwatch ab` measures those.")
    with Client() as server:
        gating.send_ancestry(server, question.project, repo, question.head)
        status = None
        if request:
            status = gating.request(
                server, question.project, repo, question.head, branch, question.require
            )
        answer = gating.await_verdict(server, question, wait, status)
    if repo and head and not answer.merge_base and not git.resolve(repo, head):
        warn(f"this checkout has no commit {head!r}. Fetch it, or check its spelling.")
    reports.show(Report.of_gate(answer), answer, format, most_rows if is_short else None)
    # A verdict that only a newer server knows is neither a pass nor a failure.
    raise typer.Exit(EXIT_CODES.get(answer.verdict, EXIT_CODES["pending"]))
