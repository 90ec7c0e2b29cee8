"""What an import ends with: the regressions in a project's past, and where to look at them."""

from urllib.parse import quote

from rich.console import Console

from opwatch.cli.context import say
from opwatch.services import worker
from opwatch.services.access import projects
from opwatch.services.incidents import listing
from opwatch.services.incidents.triage import UNRESOLVED
from opwatch.settings import Settings
from opwatch.store import incidents as incident_store
from opwatch.store.database import Database
from opwatch.store.incidents import IncidentFilter
from opwatch_agent.wire.text import counted

_NAMED = 5


def tell(database: Database, name: str, settings: Settings) -> None:
    with database.read() as db:
        project = projects.get(db, name)
    with Console(stderr=True).status("Looking for changes"):
        worker.wait_for_analysis(database, project)
    with database.read() as db:
        found = incident_store.listed(db, project.id, IncidentFilter(kinds=["regression"]))
        standing = [each for each in found if each.state in UNRESOLVED]
        standing.sort(key=lambda each: -each.severity)
        largest = listing.describe(db, projects.get(db, name), standing[:_NAMED])
    if found:
        say(f"{name} has had {counted(len(found), 'regression')}, {len(standing):,} unresolved.")
    for each in largest:
        say(f"  #{each.id:<3} {each.summary}")
    page = f"{settings.public_url.rstrip('/')}/p/{quote(name, safe='')}"
    say(f"See {page}" if settings.public_url else f"`opwatch serve` shows it at {page}")
