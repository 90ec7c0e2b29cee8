"""The `opwatch` command."""

import sys
from typing import Annotated

import typer

from opwatch.cli import ab, detect, import_, serve, token, worker
from opwatch.errors import OpwatchError
from opwatch_agent import __version__

# Rich's tracebacks could show the database's password.
app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(serve.serve)
app.command()(worker.worker)
app.command()(worker.reanalyse)
app.add_typer(token.app, name="token")
app.command("import")(import_.import_files)
app.command()(detect.detect)
app.command()(ab.ab)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"opwatch {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, help="Print the version and exit."),
    ] = False,
) -> None:
    """Store benchmark results, find what changed, and show it.

    OPWATCH_DATABASE_URL names the database. The default is a SQLite file in your data folder.
    """


def main() -> None:
    try:
        app(prog_name="opwatch")
    except (OpwatchError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(2)
