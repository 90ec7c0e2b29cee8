"""Adding, listing and removing the destinations that a project's notifications go to."""

from datetime import UTC, datetime
from typing import Annotated, Any, Self

import httpx
from pydantic import AfterValidator, Field, model_validator

from opwatch.errors import Conflict, NotFound
from opwatch.services.notifications import events, filters, webhooks
from opwatch.services.notifications.messages import Message
from opwatch.store import notifications
from opwatch.store.database import Db
from opwatch.store.notifications import Kind, StoredDestination
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Answer
from opwatch_agent.wire.fields import Document, Text
from opwatch_agent.wire.triage import DestinationFilter

GITHUB_API = "https://api.github.com"
MOST_DESTINATIONS = 20
_NAME = r"\.*[A-Za-z0-9_-][A-Za-z0-9_.-]*"


def _web_url(text: str) -> str:
    try:
        url = httpx.URL(text.strip())
        if url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 2**16:
            return str(url)
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise ValueError("must be a web address that starts with https:// or http://")


class NewDestination(Document):
    kind: Kind
    url: Annotated[Text, Field(max_length=2000), AfterValidator(_web_url)] | None = None
    """The receiver. For `github`, the API's base if it is not github.com's."""
    repository: Annotated[str, Field(max_length=200, pattern=f"^{_NAME}/{_NAME}$")] | None = None
    """OWNER/NAME, for `github`."""
    token: Annotated[str, Field(max_length=1000, pattern="^[!-~]+$")] | None = None
    """For `github`: one that may write commit statuses and pull requests."""
    filter: DestinationFilter | None = None
    """The incidents that it hears of. Without it, it hears of all."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.kind == "github" and not (self.repository and self.token):
            raise ValueError("a github address needs `repository` and `token`")
        if self.kind != "github" and (not self.url or self.repository or self.token):
            raise ValueError(f"a {self.kind} address takes `url` alone")
        if self.kind == "github" and self.filter_parts:
            raise ValueError("a github address gets verdicts, not incidents, so it takes no filter")
        return self

    @property
    def filter_parts(self) -> dict[str, Any] | None:
        """The parts of the filter that are set, or None if it lets everything through."""
        return (self.filter and self.filter.model_dump(exclude_defaults=True)) or None


class Destination(Answer):
    id: int
    kind: Kind
    target: str
    """The receiver's host, and GitHub's repository. The rest of the address stays secret."""
    filter: DestinationFilter | None
    waiting: int
    sent: int
    failed: int
    error: str | None
    """Why the latest attempt failed, if it did."""
    created_at: datetime


class AddedDestination(Destination):
    secret: str | None
    """A webhook's signing key. It is shown only this once."""


def add(db: Db, project: Project, new: NewDestination) -> AddedDestination:
    """The caller holds the project's lock."""
    url = new.url or GITHUB_API
    if new.kind == "github":
        url = f"{url.rstrip('/')}/repos/{new.repository}"
    present = notifications.destinations_of(db, project.id)
    if same := next((other for other in present if other.url == url), None):
        raise Conflict(f"{project.name} has this address already, as {same.id}: remove that first")
    if len(present) >= MOST_DESTINATIONS:
        raise Conflict(f"a project has at most {MOST_DESTINATIONS} addresses: remove one first")
    # Earlier events go only to the destinations that were there when they happened.
    events.enqueue(db, project, present)
    key = webhooks.new_key() if new.kind == "webhook" else None
    stored = notifications.add_destination(
        db,
        datetime.now(UTC),
        project_id=project.id,
        kind=new.kind,
        url=url,
        secret=key or new.token or "",
        through_run_id=events.newest_run_id(db, project),
        filter=new.filter_parts,
    )
    if stored.filter:
        filters.take_new(db, project, stored)
    return AddedDestination(**dict(describe(db, stored)), secret=key)


def get(db: Db, project: Project, destination_id: int) -> StoredDestination:
    for destination in notifications.destinations_of(db, project.id):
        if destination.id == destination_id:
            return destination
    raise NotFound(f"{project.name} has no address {destination_id}")


def of_project(db: Db, project: Project) -> list[Destination]:
    return [describe(db, stored) for stored in notifications.destinations_of(db, project.id)]


def describe(db: Db, destination: StoredDestination) -> Destination:
    url = httpx.URL(destination.url)
    repository = f" {url.path.rpartition('/repos/')[2]}" if destination.kind == "github" else ""
    latest = notifications.last_attempted(db, destination.id)
    counts = notifications.count_by_state(db, destination.id)
    return Destination(
        id=destination.id,
        kind=destination.kind,
        target=url.netloc.decode() + repository,
        filter=DestinationFilter.model_validate(destination.filter) if destination.filter else None,
        waiting=counts["waiting"],
        sent=counts["sent"],
        failed=counts["failed"],
        error=latest.error if latest else None,
        created_at=destination.created_at,
    )


def test_message(project: Project) -> Message:
    return Message(
        type="test",
        timestamp=datetime.now(UTC),
        project=project.name,
        simulated=project.settings.simulated,
        text="This is a test. Notifications of incidents will arrive here.",
    )
