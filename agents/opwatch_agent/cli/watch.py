"""`opwatch-agent watch`: follow a repository and serve jobs."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer


def watch(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="The watch file.")],
    until_idle: Annotated[
        bool,
        typer.Option(
            "--until-idle", help="Stop when all is sent and analysed, and no commit or job is left."
        ),
    ] = False,
) -> None:
    """Build and measure a repository's commits, and serve the server's jobs.

    It may be stopped at any moment, and goes on from there when it is started again.
    """
    from opwatch_agent.watch.session import open_watch

    # Unwinding ends the build or bench that is running, and records nothing of it.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    with open_watch(config) as watcher:
        watcher.run(until_idle)
