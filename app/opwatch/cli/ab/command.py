"""The arguments of `opwatch ab`, and its steps in order."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from opwatch.errors import Invalid
from opwatch_agent import reports
from opwatch_agent.errors import AgentError
from opwatch_agent.wire.units import Better

_EXAMPLE = (
    "opwatch ab main --build 'make -j' -- ./bench --json\n"
    "  For benchmarks in Python: opwatch ab main --bench benchmarks/"
)


def ab(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[BASE] [-- COMMAND]",
            help="The branch that the work is for (default: the default branch), and a command "
            "that prints results in any format that `opwatch import` reads.",
        ),
    ] = None,
    bench: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH", help="Your benchmarks' file or folder, in place of a command."
        ),
    ] = None,
    patterns: Annotated[
        list[str] | None,
        typer.Option("-k", metavar="TEXT", help="Only their cases with these words. Repeatable."),
    ] = None,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="Their interpreter. Default: opwatch's.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="A name, a slot such as CUDA0, or an index.")
    ] = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(metavar="LIST", help="What to compare beside time: memory, energy."),
    ] = None,
    unit: Annotated[
        str | None,
        typer.Option("--unit", metavar="UNIT", help="For values whose output names none."),
    ] = None,
    better: Annotated[
        Better | None, typer.Option(help="For units that imply no direction.")
    ] = None,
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
    explain: Annotated[
        bool, typer.Option("--explain", help="Also say what changed in the machine code.")
    ] = False,
    format: reports.FormatOption = reports.Format.TABLE,
) -> None:
    """Compare the working tree, edits included, with its merge base.

    Builds a copy of each, and runs its benchmarks or COMMAND in turn until every series has a
    verdict. Needs no server or database. Exits with 0 for a pass, 1 for a fail, 2 for an error,
    and 3 if there is no verdict.
    """
    from opwatch.cli.ab import trial, workloads
    from opwatch_agent.home import explained
    from opwatch_agent.measure.messages import Selection
    from opwatch_agent.measure.options import parse_metrics
    from opwatch_agent.reports import explanation
    from opwatch_agent.wire.report import EXIT_CODES

    base, command = _split(words or [], needs_command=not bench)
    if not bench and (patterns or python):
        raise Invalid("-k and --python go with --bench, and not with a command")
    if bench and (unit or better):
        raise Invalid("--unit and --better go with a command, and not with --bench")
    try:
        selection = Selection(tuple(patterns or ()), parse_metrics(metric or ()))
        workload = (
            workloads.OwnBenchmarks.find(bench, python, selection, device)
            if bench
            else workloads.Command(command, selection.metrics, device, unit, better)
        )
        outcome = trial.run(
            Path(), base, trial.Settings(build, workload, rounds, smallest / 100, timeout, explain)
        )
    except (AgentError, OSError) as error:
        raise Invalid(str(explained(error) if isinstance(error, OSError) else error)) from None
    reports.show(outcome.report(), outcome, format)
    if outcome.explanation:
        explanation.print_below(outcome.explanation, format)
    raise typer.Exit(EXIT_CODES[outcome.verdict])


def _split(words: list[str], needs_command: bool) -> tuple[str | None, str]:
    """The base and the shell command. The parser drops the `--`, so it is sought in argv."""
    command = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    before = words[: len(words) - len(command)]
    if command and not needs_command:
        raise Invalid("give --bench or a command, and not both")
    if (needs_command and not command) or len(before) > 1:
        raise Invalid(f"the command goes after `--`, and at most one base before it\n  {_EXAMPLE}")
    # One word is a line for the shell, so that it can hold a pipe.
    return next(iter(before), None), command[0] if len(command) == 1 else shlex.join(command)
