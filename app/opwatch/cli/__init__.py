"""The `opwatch` command."""

import sys
from typing import Annotated

import typer

from opwatch.cli import ab, admin, db, demo, detect, export, import_, notify, serve, token, worker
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
app.command()(demo.demo)
app.command()(worker.worker)
app.command()(worker.reanalyse)
app.command("import")(import_.import_files)
app.command("export")(export.export_project)
app.command()(detect.detect)
app.command()(ab.ab)
app.add_typer(token.app, name="token")
app.add_typer(notify.app, name="notify")
app.add_typer(admin.project_app, name="project")
app.add_typer(admin.device_app, name="device")
app.add_typer(admin.series_app, name="series")
app.add_typer(admin.run_app, name="run")
app.add_typer(db.app, name="db")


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
