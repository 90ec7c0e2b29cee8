"""The events that notifications have already handled, and finding those that they have not."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Literal

import sqlalchemy as sa

from opwatch.store.analysis_tables import incidents
from opwatch.store.database import Db, Query
from opwatch.store.dialect import among
from opwatch.store.job_tables import jobs, requests
from opwatch.store.notification_tables import notices
from opwatch.store.tables import acceptances, commits, runs

Milestone = Literal["confirmed", "bisected", "recovered", "vanished", "reopened"]
REQUEST_ENDED = "request ended"
ACCEPTED = "accepted"
# An incident may close and stand again any number of times.
_TURNS: tuple[Milestone, ...] = ("recovered", "vanished", "reopened")

_ON_A_PULL = runs.c.branch.startswith("pull/") & ~runs.c.imported & ~runs.c.dirty

_announced = incidents.alias()
_NOTICED = sa.select(sa.func.coalesce(_announced.c.merged_into, _announced.c.id)).join_from(
    notices, _announced, notices.c.subject == _announced.c.id
)

_ANSWERED = jobs.c.outcome.in_(["culprit", "two_culprits", "range"])
_REACHED: dict[Milestone, sa.ColumnElement[bool]] = {
    "confirmed": incidents.c.confirmed & incidents.c.needs_attention,
    "reopened": incidents.c.confirmed & incidents.c.needs_attention & incidents.c.reopened,
    "bisected": sa.exists().where(jobs.c.incident_id == incidents.c.id, _ANSWERED),
    "recovered": incidents.c.confirmed & incidents.c.recovered_in_id.is_not(None),
    "vanished": (incidents.c.standing == "vanished") & incidents.c.merged_into.is_(None),
}


def unnoticed_incidents(db: Db, project_id: int, milestone: Milestone) -> list[int]:
    """Those that have reached it, unless that was noticed of them or of one merged into them."""
    query = sa.select(incidents.c.id).where(
        incidents.c.project_id == project_id,
        _REACHED[milestone],
        incidents.c.id.not_in(_noticed_incidents(project_id, milestone)),
    )
    if milestone != "vanished":
        query = query.where(incidents.c.listed)
    if milestone in _TURNS:
        # These are news only to those who knew of it.
        query = query.where(incidents.c.id.in_(_noticed_incidents(project_id, "confirmed")))
    return list(db.scalars(query))


def unknown_to(db: Db, project_id: int, destination_id: int, with_improvements: bool) -> list[int]:
    """The confirmed incidents that a destination with a filter has not heard of."""
    is_news = (incidents.c.kind == "improvement") & (incidents.c.standing == "stands")
    query = sa.select(incidents.c.id).where(
        incidents.c.project_id == project_id,
        incidents.c.listed & incidents.c.confirmed & ~incidents.c.imported,
        incidents.c.needs_attention | is_news if with_improvements else incidents.c.needs_attention,
        incidents.c.id.not_in(_noticed_incidents(project_id, _known(destination_id))),
    )
    return list(db.scalars(query))


def known_to(db: Db, project_id: int, destination_id: int) -> set[int]:
    return set(db.scalars(_noticed_incidents(project_id, _known(destination_id))))


def mark_known(db: Db, project_id: int, destination_id: int, incident_ids: Iterable[int]) -> None:
    notice(db, project_id, _known(destination_id), incident_ids)


def forget_destination(db: Db, destination_id: int) -> None:
    db.execute(sa.delete(notices).filter_by(event=_known(destination_id)))


def _known(destination_id: int) -> str:
    return f"known to {destination_id}"


def _noticed_incidents(project_id: int, milestone: str) -> Query:
    return _NOTICED.where(notices.c.project_id == project_id, notices.c.event == milestone)


def _noticed(project_id: int, event: str, subject: sa.ColumnElement[int]) -> sa.Exists:
    return sa.exists().where(
        notices.c.project_id == project_id, notices.c.event == event, notices.c.subject == subject
    )


def unnoticed_acceptances(db: Db, project_id: int, since: datetime) -> list[int]:
    query = (
        sa.select(acceptances.c.id)
        .join_from(acceptances, commits)
        .where(commits.c.project_id == project_id, acceptances.c.created_at >= since)
    )
    return list(db.scalars(query.where(~_noticed(project_id, ACCEPTED, acceptances.c.id))))


def unnoticed_requests(db: Db, project_id: int, since: datetime) -> list[int]:
    noticed = _noticed(project_id, REQUEST_ENDED, requests.c.id)
    query = sa.select(requests.c.id).where(
        requests.c.project_id == project_id, requests.c.finished_at >= since, ~noticed
    )
    return list(db.scalars(query.order_by(requests.c.id)))


def notice(db: Db, project_id: int, event: str, subjects: Iterable[int]) -> None:
    if rows := [{"project_id": project_id, "event": event, "subject": key} for key in subjects]:
        db.execute(sa.insert(notices), rows)


def forget_recovery(db: Db, project_id: int, incident_id: int) -> None:
    """Make an incident's reopening, and its next end, news again."""
    with_merged = sa.select(incidents.c.id).where(
        incidents.c.project_id == project_id,
        sa.func.coalesce(incidents.c.merged_into, incidents.c.id) == incident_id,
    )
    db.execute(
        sa.delete(notices).where(
            notices.c.project_id == project_id,
            notices.c.event.in_(_TURNS),
            notices.c.subject.in_(with_merged),
        )
    )


def pull_request_commits(db: Db, project_id: int, after_run_id: int) -> list[tuple[str, str]]:
    """The hash and the branch of each later run on a pull request, in order and without repeats."""
    query = (
        sa.select(commits.c.sha, runs.c.branch)
        .join_from(runs, commits)
        .where(runs.c.project_id == project_id, runs.c.id > after_run_id, _ON_A_PULL)
    )
    return list(dict.fromkeys((sha, name) for sha, name in db.execute(query.order_by(runs.c.id))))


def accepted_commits(db: Db, acceptance_ids: Collection[int]) -> list[str]:
    """The hashes of these acceptances' commits that were measured for a pull request or a job."""
    if not acceptance_ids:
        return []
    measured = sa.exists().where(
        runs.c.commit_id == commits.c.id, _ON_A_PULL | runs.c.job.is_not(None)
    )
    query = sa.select(commits.c.sha).join_from(acceptances, commits).order_by(acceptances.c.id)
    return list(db.scalars(query.where(among(db, acceptances.c.id, acceptance_ids), measured)))
