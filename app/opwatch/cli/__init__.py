"""The `opwatch` command."""

import pkgutil
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from opwatch.errors import OpwatchError
from opwatch_agent import __version__

_COMMANDS = {
    "serve": "serve:serve",
    "demo": "demo:demo",
    "worker": "worker:worker",
    "reanalyse": "worker:reanalyse",
    "import": "import_:import_files",
    "export": "export:export_project",
    "detect": "detect:detect",
    "ab": "ab:ab",
    "token": "token:app",
    "session": "session:app",
    "notify": "notify:app",
    "project": "admin:project_app",
    "device": "admin:device_app",
    "series": "admin:series_app",
    "run": "admin:run_app",
    "db": "db:app",
}


class _OnDemand(TyperGroup):
    """Imports only the command that is asked for, so that it starts sooner."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        holder = typer.Typer(rich_markup_mode=None)
        # The suggestion for a misspelt name is drawn from the commands that are loaded.
        for name in [cmd_name] if cmd_name in _COMMANDS else _COMMANDS:
            target = pkgutil.resolve_name(f"{__name__}.{_COMMANDS[name]}")
            if isinstance(target, typer.Typer):
                holder.add_typer(target, name=name)
            else:
                holder.command(name)(target)
        self.commands.update(typer.main.get_group(holder).commands)
        return self.commands.get(cmd_name)


# Rich's tracebacks could show the database's password.
app = typer.Typer(
    cls=_OnDemand,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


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
