"""Getting an explanation into as few messages as possible.

The message about a bisection waits a while for its explanation. One that no other message carries
gets a message of its own.
"""

from collections.abc import Sequence
from datetime import datetime

from opwatch.services.incidents import explanations as explained
from opwatch.store import explanations, incidents, jobs
from opwatch.store.database import Db
from opwatch.store.explanations import StoredExplanation
from opwatch.store.projects import Project


def without_awaited(db: Db, project: Project, incident_ids: list[int], now: datetime) -> list[int]:
    if not incident_ids:
        return []
    begun = explained.of_incidents(db, project, incidents.by_ids(db, incident_ids))
    return [key for key in incident_ids if key not in begun or not begun[key].is_awaited(now)]


def take_new(db: Db, project: Project) -> list[StoredExplanation]:
    """Those that were made since the last call."""
    if new := explanations.unannounced(db, project.id):
        explanations.update(db, [row.id for row in new], announced=True)
    return new


def incidents_of(db: Db, project: Project, new: Sequence[StoredExplanation]) -> list[int]:
    """The ids of the regressions to which these give something to say."""
    if not (ids := {row.id for row in new if row.sentences}):
        return []
    shown = explained.of_incidents(
        db, project, incidents.listed(db, project.id, explained.REGRESSIONS)
    )
    return [key for key, row in shown.items() if row.id in ids]


def requests_of(db: Db, project: Project, new: Sequence[StoredExplanation]) -> list[int]:
    """The ids of the ended requests whose comments they belong in."""
    latest = (jobs.requests_for(db, project.id, row.head)[-1:] for row in new if row.sentences)
    return [request.id for requests in latest for request in requests if request.finished_at]
