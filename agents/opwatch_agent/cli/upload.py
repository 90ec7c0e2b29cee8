"""`opwatch-agent upload`: send other tools' result files."""

from pathlib import Path
from typing import Annotated

import typer

from opwatch_agent.cli.project import Project


def upload(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Files, folders, or - for standard input."),
    ],
    project: Project = None,
    commit: Annotated[
        str | None, typer.Option(metavar="SHA", help="Default: the file's, or the checkout's.")
    ] = None,
    branch: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the checkout's branch.")
    ] = None,
    device: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="A name, a slot such as CUDA0, or an index. Default: the processor, but on a "
            "host with cards what the file says.",
        ),
    ] = None,
    variant: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Your label for this build.")
    ] = None,
    suite: Annotated[str | None, typer.Option(metavar="NAME", help="The results' suite.")] = None,
    backend: Annotated[
        str | None, typer.Option(metavar="NAME", help="The code that computed them.")
    ] = None,
    better: Annotated[
        str | None, typer.Option(metavar="lower|higher", help="For units that imply no direction.")
    ] = None,
    unit: Annotated[
        str | None, typer.Option("--unit", metavar="UNIT", help="For values whose file names none.")
    ] = None,
    name_pattern: Annotated[
        str | None,
        typer.Option(metavar="REGEX", help="Moves its named groups out of the results' names."),
    ] = None,
    format: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: recognised by content.")
    ] = None,
) -> None:
    """Send other tools' result files.

    The server reads them, with this host's device and the checkout's commit filled in. Exits with
    0 if each is stored or waits in the spool for a server that is away, and otherwise with 2.
    """
    from opwatch_agent.client import Client, UnavailableError, files, history
    from opwatch_agent.client.delivery import deliver_entries

    with Client() as server:
        template = files.describe(
            project,
            commit,
            branch,
            device,
            variant=variant,
            suite=suite,
            backend=backend,
            better=better,
            unit=unit,
            name_pattern=name_pattern,
            format=format,
        )
        entries = [files.entry(template, *file) for path in paths for file in files.read(path)]
        done = deliver_entries(entries, server)
        if done.sent and (measured := template.run.get("commit")):
            history.send_ancestry(server, template.project, measured["sha"])
    if done.refused or (done.obstacle and not isinstance(done.obstacle, UnavailableError)):
        raise typer.Exit(2)
