"""The arguments of `opwatch ab`, and its steps in order."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from opwatch.errors import Invalid
from opwatch_agent import reports
from opwatch_agent.errors import AgentError

_EXAMPLE = "opwatch ab main --build 'make -j' -- ./bench --json"


def ab(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="[BASE] -- COMMAND",
            help="The branch that the work is for (default: the default branch), and a command "
            "that prints results in any format that `opwatch import` reads.",
        ),
    ],
    build: Annotated[
        str | None, typer.Option(metavar="CMD", help="A shell command that builds a tree.")
    ] = None,
    rounds: Annotated[
        int, typer.Option(min=2, max=10_000, metavar="N", help="Stop after this many rounds.")
    ] = 30,
    smallest: Annotated[
        float,
        typer.Option(min=0, max=100, metavar="PERCENT", help="The smallest change that matters."),
    ] = 2,
    timeout: Annotated[
        float,
        typer.Option(min=0, metavar="SECONDS", help="The limit for one build or one command."),
    ] = 3600,
    format: reports.FormatOption = reports.Format.TABLE,
) -> None:
    """Compare the working tree, edits included, with its merge base.

    Builds a copy of each, and runs COMMAND in them in turn until every series has a verdict.
    Needs no server or database. Exits with 0 for a pass, 1 for a fail, 2 for an error, and 3 if
    there is no verdict.
    """
    from opwatch.cli.ab import trial
    from opwatch_agent.home import explained
    from opwatch_agent.wire.report import EXIT_CODES

    base, command = _split(words)
    try:
        outcome = trial.run(
            Path(), base, trial.Settings(build, command, rounds, smallest / 100, timeout)
        )
    except (AgentError, OSError) as error:
        raise Invalid(str(explained(error) if isinstance(error, OSError) else error)) from None
    reports.show(outcome.report(), outcome, format)
    raise typer.Exit(EXIT_CODES[outcome.verdict])


def _split(words: list[str]) -> tuple[str | None, str]:
    """The base and the shell command. The parser drops the `--`, so it is sought in argv."""
    command = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    before = words[: len(words) - len(command)]
    if not command or len(before) > 1:
        raise Invalid(f"the command goes after `--`, and at most one base before it\n  {_EXAMPLE}")
    # One word is a line for the shell, so that it can hold a pipe.
    return next(iter(before), None), command[0] if len(command) == 1 else shlex.join(command)
