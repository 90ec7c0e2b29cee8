"""`opwatch project`, `device`, `series` and `run`: putting a project's records right."""

import json
from typing import Annotated, Any

import typer

from opwatch.cli.arguments import Name, ProjectArgument, ProjectOption, as_name, valid
from opwatch.cli.confirmation import Yes, carry_out
from opwatch.cli.context import load_settings, open_database, print_table, say
from opwatch.errors import Invalid
from opwatch.services import history
from opwatch.services.access import projects
from opwatch.services.admin import devices, removal, series
from opwatch.services.history import runs
from opwatch.services.ingest import validation
from opwatch.store import devices as device_store
from opwatch.store import series as series_store
from opwatch.store.projects import ProjectSettings
from opwatch_agent.wire.fields import Text

project_app = typer.Typer(help="List, configure and delete projects.", no_args_is_help=True)
device_app = typer.Typer(help="List, rename, merge and retire devices.", no_args_is_help=True)
series_app = typer.Typer(help="List and join series.", no_args_is_help=True)
run_app = typer.Typer(help="List runs, hide a bad one, or bring it back.", no_args_is_help=True)

SeriesId = Annotated[int, typer.Argument(min=0, max=2**31 - 1)]


@project_app.command("list")
def list_projects() -> None:
    """List projects."""
    with open_database() as database, database.read() as db:
        rows = [
            (project.name, history.of(db, project).default_branch)
            for project in projects.visible_to(db, None)
        ]
    print_table(("project", "default branch"), rows)


@project_app.command("settings")
def show_settings(project: ProjectArgument) -> None:
    """Print a project's settings as JSON."""
    with open_database() as database, database.read() as db:
        typer.echo(projects.get(db, project).settings.model_dump_json(indent=2))


@project_app.command("set")
def set_settings(
    project: ProjectArgument,
    settings: Annotated[
        list[str],
        typer.Argument(metavar="KEY=VALUE...", help="Lists and mappings are JSON. KEY= resets."),
    ],
    create: Annotated[
        bool, typer.Option("--create", help="Create the project if need be.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Change settings, such as smallest_change=0.02 or muted='["ops/concat"]'."""
    edits: ProjectSettings = valid(ProjectSettings, dict(map(_setting, settings)))
    if create:
        validation.check_name(project, load_settings(), "project")
        with open_database() as database, database.write() as db:
            projects.revise_or_create(db, project)
    carry_out(project, lambda db, stored: series.configure(db, stored, edits), yes)
    show_settings(project)


@project_app.command("delete")
def delete_project(project: ProjectArgument, yes: Yes = False) -> None:
    """Delete a project and all that it holds."""
    carry_out(project, removal.delete_project, yes)
    say(f"Deleted {project}.")


@device_app.command("list")
def list_devices(project: ProjectOption) -> None:
    """List a project's devices."""
    with open_database() as database, database.read() as db:
        rows = [
            (
                device.name,
                device.description.get("model", ""),
                "retired" if device.retired else f"{device.last_contact_at:%Y-%m-%d %H:%M} UTC",
                ", ".join(
                    name for name in device_store.names_of(db, device.id) if name != device.name
                ),
            )
            for device in device_store.of_project(db, projects.get(db, project).id).values()
        ]
    print_table(("device", "model", "last contact", "aliases"), rows)


@device_app.command()
def rename(device: Name, new_name: Name, project: ProjectOption) -> None:
    """Rename a device. Runs that use the old name still reach it."""
    validation.check_name(new_name, load_settings(), "new_name")
    with open_database() as database, database.write() as db:
        devices.rename(db, projects.revise(db, project), device, new_name)
    say(f"{device} is now {new_name}.")


@device_app.command()
def merge(device: Name, into: Name, project: ProjectOption, yes: Yes = False) -> None:
    """Give one device's history, and its name as an alias, to another."""
    carry_out(project, lambda db, stored: devices.merge(db, stored, device, into), yes)
    say(f"Merged {device} into {into}.")


@device_app.command()
def retire(
    device: Name,
    project: ProjectOption,
    undo: Annotated[bool, typer.Option("--undo", help="Bring it back.")] = False,
) -> None:
    """Keep a device's history, and stop reporting it as quiet."""
    with open_database() as database, database.write() as db:
        devices.set_retired(db, projects.revise(db, project), device, not undo)
    say(f"{device} is {'back' if undo else 'retired'}.")


@series_app.command("list")
def list_series(
    project: ProjectOption,
    words: Annotated[list[str] | None, typer.Argument(help="Words to find anywhere.")] = None,
) -> None:
    """List series with their ids."""
    wanted = series_store.SeriesFilter(q=valid(Text, " ".join(words or ()), "words"))
    with open_database() as database, database.read() as db:
        items = [
            stored.item for stored in series_store.search(db, projects.get(db, project).id, wanted)
        ]
    rows = [
        (item.id, item.title, item.metric, item.device, item.backend, item.variant)
        for item in items
    ]
    print_table(("id", "case", "metric", "device", "backend", "variant"), rows)


@series_app.command()
def join(series_id: SeriesId, into: SeriesId, project: ProjectOption, yes: Yes = False) -> None:
    """Give one series' results, past and future, to another on the same device."""
    carry_out(project, lambda db, stored: series.join(db, stored, series_id, into), yes)
    say(f"Joined series {series_id} to {into}.")


@run_app.command("list")
def list_runs(
    project: ProjectOption,
    commit: Annotated[str | None, typer.Option(metavar="SHA", callback=as_name)] = None,
    device: Annotated[str | None, typer.Option(metavar="NAME", callback=as_name)] = None,
) -> None:
    """List the last 100 runs to arrive."""
    with open_database() as database, database.read() as db:
        summaries = runs.page(db, projects.get(db, project), commit, device, 100, None).items
    rows = [
        (
            run.id,
            run.commit[:12],
            run.device,
            f"{run.started_at:%Y-%m-%d %H:%M}",
            "hidden" * run.hidden,
        )
        for run in summaries
    ]
    print_table(("id", "commit", "device", "started (UTC)", "state"), rows)


@run_app.command()
def hide(
    run_id: Name,
    project: ProjectOption,
    undo: Annotated[bool, typer.Option("--undo", help="Bring it back.")] = False,
) -> None:
    """Keep a bad run out of points, comparisons and incidents."""
    with open_database() as database, database.write() as db:
        removal.set_hidden(db, projects.revise(db, project), run_id, not undo)
    say(f"The run is {'back' if undo else 'hidden'}.")


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    known = ProjectSettings.model_fields
    if not equals or key not in known:
        raise Invalid(f"{text!r} is not KEY=VALUE with one of these keys: {', '.join(known)}")
    default = known[key].get_default(call_default_factory=True)
    if not value:
        return key, default
    try:
        return key, json.loads(value) if isinstance(default, list | dict) else value
    except ValueError:
        example = '["a", "b"]' if isinstance(default, list) else '{"a": 0}'
        raise Invalid(f"must be JSON, as in {key}='{example}'", key) from None
