"""Incidents for lists: ranked, and each with the values around its largest change."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

from opwatch.analysis.order import FirstParentLine
from opwatch.services import history
from opwatch.services.history import points
from opwatch.services.incidents import listing, status
from opwatch.services.views.paging import Paging, paging
from opwatch.store import incidents as incident_store
from opwatch.store import series
from opwatch.store.database import Db
from opwatch.store.incidents import IncidentFilter, StoredIncident
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Answer, Incident, IncidentKind

Order = Literal["severity", "newest"]
# The most urgent first.
KINDS: tuple[IncidentKind, ...] = (
    "wrong_result",
    "failure",
    "regression",
    "unstable",
    "improvement",
)
# What lists show unless asked for more: the work, and after it the news.
CURRENT = IncidentFilter(status.UNRESOLVED, current=True)
# The work of which nobody can tell whether it is done.
UNMEASURED = IncidentFilter(status.UNRESOLVED, KINDS[:-1], standings=["unmeasured"])
# How many measured commits a sparkline shows on each side of the change.
_REACH = 24


class Headline(Answer):
    incident: Incident
    before: list[float | None]
    """The values before its largest change. Null is a fault, and 0 a build that worked."""
    after: list[float | None]


class Headlines(Answer):
    items: list[Headline]
    paging: Paging
    needing_attention: int
    """How many of them do, on every page."""
    analysed: bool
    """False while there are runs that the incidents do not yet reflect."""
    measured: bool
    """False if no active device has results on the default branch."""

    @property
    def incidents(self) -> list[Incident]:
        return [item.incident for item in self.items]


def listed(
    db: Db,
    project: Project,
    wanted: IncidentFilter,
    page: int,
    size: int | None,
    *,
    device_id: int | None = None,
) -> Headlines:
    matching = incident_store.listed(db, project.id, wanted)
    matching = [
        incident for incident in matching if device_id is None or device_id in incident.device_ids
    ]
    return page_of(db, project, matching, page, size, "severity")


def page_of(
    db: Db,
    project: Project,
    matching: Sequence[StoredIncident],
    page: int,
    size: int | None,
    order: Order,
) -> Headlines:
    part = paging(page, size, len(matching))
    shown = part.of(ranked(db, project, matching, order))
    return Headlines(
        items=describe(db, project, shown, is_whole=size is None),
        paging=part,
        needing_attention=sum(incident.needs_attention for incident in matching),
        analysed=status.is_analysed(db, project),
        measured=status.is_measured(db, project),
    )


def ranked(
    db: Db, project: Project, stored: Iterable[StoredIncident], order: Order
) -> list[StoredIncident]:
    at = history.of(db, project).trunk.positions
    newest = sorted(stored, key=lambda row: (-at.get(row.first_bad_id, -1), -row.number))
    return by_urgency(newest) if order == "severity" else newest


def by_urgency(stored: Iterable[StoredIncident]) -> list[StoredIncident]:
    def urgency(incident: StoredIncident) -> tuple[bool, int, float]:
        return not incident.needs_attention, KINDS.index(incident.kind), -incident.severity

    return sorted(stored, key=urgency)


def describe(
    db: Db, project: Project, stored: Sequence[StoredIncident], *, is_whole: bool
) -> list[Headline]:
    """Unless `is_whole`, an incident lists only its largest change."""
    if not stored:
        return []
    line = history.of(db, project).trunk
    described = listing.describe(db, project, stored, None if is_whole else 1)
    largest = {
        incident.id: incident.changes[0].series.id for incident in described if incident.changes
    }
    leading = {changed.id: changed for changed in series.by_ids(db, largest.values())}

    windows: dict[int, list[int]] = {}
    by_device: defaultdict[int, set[int]] = defaultdict(set)
    for row in stored:
        if row.number in largest and row.first_bad_id in line.positions:
            device = leading[largest[row.number]].device_id
            measured = line.measured_by(device)
            start = bisect_left(measured, _onset(row, line))
            end = bisect_left(measured, line.positions[row.first_bad_id])
            window = measured[max(0, start - _REACH) : end + _REACH]
            windows[row.number] = window[:: len(window) // (2 * _REACH) or 1]
            by_device[device].update(windows[row.number])
    by_series = points.at(db, line, list(leading.values()), by_device)

    headlines = []
    for row, incident in zip(stored, described, strict=True):
        sides: tuple[list[float | None], list[float | None]] = ([], [])
        for point in by_series[largest[row.number]] if row.number in windows else ():
            if point.position in windows[row.number] and point.status != "skipped":
                value = None if point.status != "ok" else point.value if point.values else 0.0
                sides[point.position >= _onset(row, line)].append(value)
        headlines.append(Headline(incident=incident, before=sides[0], after=sides[1]))
    return headlines


def _onset(incident: StoredIncident, line: FirstParentLine) -> int:
    """The position from which the change shows. A drift shows over the whole of its range."""
    if incident.gradual and incident.last_good_id in line.positions:
        return line.positions[incident.last_good_id] + 1
    return line.positions[incident.first_bad_id]
