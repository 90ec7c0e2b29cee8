"""Each project at a glance."""

from collections.abc import Sequence
from datetime import datetime

from opwatch.services.incidents import status
from opwatch.store import browsing
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Answer, IncidentKind


class ProjectStatus(Answer):
    name: str
    simulated: bool
    devices: int
    last_run_at: datetime | None
    unresolved: dict[IncidentKind, int]
    """How many incidents of each kind need attention."""
    analysed: bool
    """False while there are runs that the incidents do not yet reflect."""
    measured: bool
    """False if no active device has results on the default branch."""


class Projects(Answer):
    items: list[ProjectStatus]


def glances(db: Db, projects: Sequence[Project]) -> Projects:
    counts = browsing.incident_counts(db, [project.id for project in projects])
    activity = browsing.activity(db)
    items = []
    for project in projects:
        devices, last_run_at = activity.get(project.id, (0, None))
        items.append(
            ProjectStatus(
                name=project.name,
                simulated=project.settings.simulated,
                devices=devices,
                last_run_at=last_run_at,
                unresolved=counts[project.id],
                analysed=status.is_analysed(db, project),
                measured=status.is_measured(db, project),
            )
        )
    return Projects(items=items)
