"""Whether an incident needs attention, whether the analysis is current, and whether it sees runs.

Each is defined only here. The API, the pages, the badge, reports and messages read the answers.
"""

from dataclasses import replace

from opwatch.store import backlog, standings
from opwatch.store.database import Db
from opwatch.store.incidents import StoredIncident
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import State

# The states in which nobody has closed an incident. The others are dismissals.
UNRESOLVED: tuple[State, ...] = ("open", "acknowledged")


def is_analysed(db: Db, project: Project) -> bool:
    """Whether the incidents reflect every run and setting. If not, finding none proves nothing."""
    return not backlog.is_behind(db, project)


def is_measured(db: Db, project: Project) -> bool:
    """Whether an active device has results on the default branch. If not, no incident can open."""
    return standings.is_any_measured(db, project.id)


def is_dismissed(incident: StoredIncident) -> bool:
    return incident.triaged_state not in UNRESOLVED


def resolve_state(incident: StoredIncident) -> StoredIncident:
    """Combine what people said with what the results say, into the fields that are shown."""
    has_recovered = incident.recovered_in_id is not None and not incident.held_open
    state = "recovered" if has_recovered and not is_dismissed(incident) else incident.triaged_state
    # Until it has been analysed, an incident is taken to stand.
    stands = incident.standing in ("stands", None) or incident.held_open
    is_work = incident.listed and incident.kind != "improvement"
    return replace(
        incident,
        cause=incident.triaged_cause or incident.cause,
        state=state,
        needs_attention=is_work and stands and state in UNRESOLVED,
    )
