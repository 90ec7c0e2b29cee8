"""What an import ends with: the regressions in a project's history, and where to look at them."""

from urllib.parse import quote

from rich.console import Console

from opwatch.cli.context import say
from opwatch.services import worker
from opwatch.services.access import projects
from opwatch.services.incidents import listing
from opwatch.settings import Settings
from opwatch.store import incidents as incident_store
from opwatch.store.database import Database
from opwatch.store.incidents import IncidentFilter
from opwatch_agent.wire.text import counted

_NAMED = 5


def print_summary(database: Database, name: str, settings: Settings) -> None:
    with database.read() as db:
        project = projects.get(db, name)
    with Console(stderr=True).status("Looking for changes"):
        worker.wait_for_analysis(database, project)
    with database.read() as db:
        regressions = incident_store.listed(db, project.id, IncidentFilter(kinds=["regression"]))
        standing = [incident for incident in regressions if incident.needs_attention]
        standing.sort(key=lambda incident: -incident.severity)
        largest = listing.describe(db, projects.get(db, name), standing[:_NAMED], most_changes=0)
    if regressions:
        total = counted(len(regressions), "regression")
        verb = "needs" if len(standing) == 1 else "need"
        say(f"{name} has had {total}, of which {len(standing):,} {verb} attention.")
    for incident in largest:
        say(f"  #{incident.id:<3} {incident.summary}")
    page = f"{settings.public_url.rstrip('/')}/p/{quote(name, safe='')}"
    say(f"See {page}" if settings.public_url else f"`opwatch serve` shows it at {page}")
