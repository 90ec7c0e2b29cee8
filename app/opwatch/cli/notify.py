"""`opwatch notify`: add, list, remove and test the destinations that notifications go to."""

import sys
from typing import Annotated, Any

import typer
from pydantic import TypeAdapter, ValidationError

from opwatch.cli.context import load_settings, open_database, print_table, say
from opwatch.errors import Invalid, Unavailable
from opwatch.services.access import projects
from opwatch.services.notifications import destinations, outbox
from opwatch.services.notifications.calls import Undelivered
from opwatch.services.notifications.destinations import NewDestination
from opwatch.store import notifications
from opwatch.store import projects as project_store
from opwatch.store.notifications import Kind
from opwatch_agent.wire.fields import Segment
from opwatch_agent.wire.triage import DestinationFilter

app = typer.Typer(help="Manage where a project's notifications go.", no_args_is_help=True)

ProjectOption = Annotated[str, typer.Option(metavar="NAME")]
DestinationId = Annotated[int, typer.Argument(metavar="ID", help="From `opwatch notify list`.")]
Patterns = Annotated[
    list[str] | None,
    typer.Option(metavar="PATTERN", help="Send only the incidents that have it. It may repeat."),
]
_EXPECTED = {"repository": "must be OWNER/NAME", "token": "must be one word, on standard input"}


@app.command()
def add(
    kind: Kind,
    target: Annotated[str, typer.Argument(help="The receiver's URL. For github, OWNER/NAME.")],
    project: ProjectOption,
    api: Annotated[
        str | None, typer.Option(metavar="URL", help="For GitHub Enterprise, its API's base.")
    ] = None,
    owner: Patterns = None,
    device: Patterns = None,
    suite: Patterns = None,
    incident_kind: Annotated[
        list[str] | None,
        typer.Option("--kind", metavar="KIND", help="Such as regression. It may repeat."),
    ] = None,
    smallest: Annotated[
        str | None, typer.Option(metavar="PERCENT", help="Leave out smaller changes, such as 10%.")
    ] = None,
) -> None:
    """Add an address. A webhook's key is printed once. GitHub's token is read from stdin."""
    given = {"owner": owner, "device": device, "suite": suite, "kind": incident_kind}
    parts = {name: values for name, values in given.items() if values} | {"smallest": smallest}
    settings, new = load_settings(), _checked(kind, target, project, api, parts)
    with open_database(settings) as database, database.write() as db:
        is_new = project_store.find(db, project) is None
        added = destinations.add(db, projects.revise_or_create(db, project), new)
    say(f"Added address {added.id} to {'the new project ' if is_new else ''}{project}.")
    if not settings.public_url:
        say("Messages have links only if the worker has OPWATCH_PUBLIC_URL set.")
    if added.secret:
        typer.echo(added.secret)


@app.command("list")
def list_destinations(
    project: Annotated[str | None, typer.Option(help="By default, every project.")] = None,
) -> None:
    """List addresses, and how their deliveries have fared."""
    with open_database() as database, database.read() as db:
        chosen = [projects.get(db, project)] if project else projects.visible_to(db, None)
        rows = [
            (
                to.id,
                owner.name,
                to.kind,
                to.target,
                to.waiting,
                to.sent,
                to.failed,
                to.error or "",
                _filter_text(to.filter),
            )
            for owner in chosen
            for to in destinations.of_project(db, owner)
        ]
    print_table(
        ("id", "project", "kind", "target", "waiting", "sent", "failed", "error", "filter"), rows
    )


@app.command()
def remove(destination_id: DestinationId, project: ProjectOption) -> None:
    """Remove an address, and drop what was waiting for it."""
    with open_database() as database, database.write() as db:
        destination = destinations.get(db, projects.lock(db, project), destination_id)
        notifications.remove_destination(db, destination.id)
    say(f"Removed address {destination_id}.")


@app.command()
def test(destination_id: DestinationId, project: ProjectOption) -> None:
    """Send a test message now. For GitHub, only check that the token may write."""
    settings = load_settings()
    with open_database(settings) as database:
        with database.read() as db:
            owner = projects.get(db, project)
            destination = destinations.get(db, owner, destination_id)
        message, delivery_id = dict(destinations.test_message(owner)), notifications.new_public_id()
        try:
            outbox.send(database, destination, delivery_id, message, settings.public_url)
        except Undelivered as error:
            raise Unavailable(f"the test of address {destination_id} failed: {error}") from None
    say(f"Address {destination_id} answered.")


def _checked(
    kind: Kind, target: str, project: str, api: str | None, filter_parts: dict[str, Any]
) -> NewDestination:
    if api and kind != "github":
        raise Invalid("is only for github", "--api")
    try:
        TypeAdapter(Segment).validate_python(project)
        wanted = DestinationFilter(**filter_parts)
        if kind == "github":
            return NewDestination(
                kind=kind, url=api, repository=target, token=_read_token(), filter=wanted
            )
        return NewDestination(kind=kind, url=target, filter=wanted)
    except ValidationError as error:
        first = error.errors()[0]
        field = str((*first["loc"], "--project")[0])
        cause = _EXPECTED.get(field) or first["msg"].removeprefix("Value error, ")
        raise Invalid(cause, field) from None


def _filter_text(wanted: DestinationFilter | None) -> str:
    parts = wanted.model_dump(exclude_defaults=True) if wanted else {}
    return " ".join(
        f"{name}={value if isinstance(value, str) else ','.join(value)}"
        for name, value in parts.items()
    )


def _read_token() -> str:
    """Not an argument, which other users could see in the list of processes."""
    if sys.stdin.isatty():
        return str(typer.prompt("GitHub token", hide_input=True, err=True)).strip()
    return sys.stdin.readline().strip()
