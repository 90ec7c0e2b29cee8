"""Which incidents concern a destination that has a filter."""

from collections.abc import Sequence

from opwatch.services.policy import rules
from opwatch.store import changes, incidents, notices, series
from opwatch.store.changes import StoredChange
from opwatch.store.database import Db
from opwatch.store.incidents import StoredIncident
from opwatch.store.notifications import StoredDestination
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Series
from opwatch_agent.wire.policy import parse_share
from opwatch_agent.wire.triage import DestinationFilter

# The other kinds have no size, and are never too small.
_SIZED = ("regression", "improvement")


def take_new(db: Db, project: Project, destination: StoredDestination) -> list[int]:
    """The ids of the confirmed incidents that concern it now, and did not at the last call.

    An incident can come to concern it long after it was confirmed: it spreads, grows or is
    assigned. So each such destination has its own record of what it knows.
    """
    wanted = DestinationFilter.model_validate(destination.filter)
    unknown = notices.unknown_to(
        db, destination.project_id, destination.id, "improvement" in wanted.kind
    )
    new = concerning(db, project, destination, incidents.by_ids(db, unknown)) if unknown else []
    notices.mark_known(db, destination.project_id, destination.id, new)
    return new


def concerning(
    db: Db, project: Project, destination: StoredDestination, stored: Sequence[StoredIncident]
) -> list[int]:
    """The ids of those with a change that passes every part of the destination's filter."""
    wanted = DestinationFilter.model_validate(destination.filter)
    smallest = parse_share(wanted.smallest) if wanted.smallest else 0.0
    candidates = {
        incident.id: incident
        for incident in stored
        if not wanted.kind or incident.kind in wanted.kind
        if incident.kind not in _SIZED or incident.severity >= smallest
    }
    rows = changes.of_incidents(db, candidates)
    items = {row.id: row.item for row in series.by_ids(db, {row.series_id for row in rows})}
    rulebook = rules.of(project)

    def passes(incident: StoredIncident, row: StoredChange, item: Series) -> bool:
        return (
            not item.control
            and _fits(wanted.device, item.device)
            and _fits(wanted.suite, item.suite)
            and _fits(wanted.owner, incident.assignee, rulebook.resolve(item).owner)
            and (incident.kind not in _SIZED or row.severity >= smallest)
        )

    return sorted(
        {
            row.incident_id
            for row in rows
            if row.incident_id and row.series_id in items
            if passes(candidates[row.incident_id], row, items[row.series_id])
        }
    )


def _fits(patterns: Sequence[str], *names: str | None) -> bool:
    return not patterns or any(
        rules.fits(name.lower(), pattern.lower()) for name in names if name for pattern in patterns
    )
