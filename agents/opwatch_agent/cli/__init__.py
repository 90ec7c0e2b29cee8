"""The `opwatch-agent` command.

Each command's module imports what is slow inside its function, so that `--help` starts quickly.
"""

import sys
import traceback
from typing import Annotated

import typer

from opwatch_agent import __version__
from opwatch_agent.cli import (
    accept,
    commits,
    compare,
    devices,
    explain,
    flush,
    gate,
    init,
    policy,
    report,
    request,
    run,
    upload,
    watch,
)
from opwatch_agent.errors import AgentError

# Rich's help takes longer to import than all the rest, and its tracebacks could show the token.
app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

app.command()(init.init)
app.command()(devices.devices)
app.command()(run.run)
app.command()(upload.upload)
app.command()(flush.flush)
app.command()(commits.commits)
app.command()(compare.compare)
app.command()(report.report)
app.command()(gate.gate)
app.command()(accept.accept)
app.command()(policy.policy)
app.command()(request.request)
app.command()(watch.watch)
app.command()(explain.explain)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"opwatch-agent {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, help="Print the version and exit."),
    ] = False,
) -> None:
    """Measure benchmarks, send results to an opwatch server, and ask it for verdicts.

    OPWATCH_URL is the server's address, and OPWATCH_TOKEN the token for it.
    """


def main() -> None:
    try:
        app(prog_name="opwatch-agent")
    except (AgentError, OSError) as error:
        from opwatch_agent.home import explained
        from opwatch_agent.terminal import say

        say(f"error: {explained(error) if isinstance(error, OSError) else error}", "red")
        sys.exit(2)
    except Exception:
        # Python's own status would be 1, which CI reads as a failed gate.
        traceback.print_exc()
        sys.exit(2)
