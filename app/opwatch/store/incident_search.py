"""Finding incidents by their changes and their commits."""

from collections.abc import Iterable

import sqlalchemy as sa

from opwatch.store.analysis_tables import changes, incidents
from opwatch.store.database import Db
from opwatch.store.dialect import among
from opwatch.store.tables import cases, commits, series, tags


def _holds(text: sa.ColumnElement[str], word: str) -> sa.ColumnElement[bool]:
    return text.icontains(word, autoescape=True)


def with_series(db: Db, project_id: int, word: str) -> set[int]:
    """The ids of the incidents that have a change whose case, backend or variant holds the word."""
    title = cases.c.suite + "/" + cases.c.name
    query = (
        sa.select(changes.c.incident_id)
        .join_from(changes, series, changes.c.series_id == series.c.id)
        .join(cases, cases.c.id == series.c.case_id)
        .where(changes.c.project_id == project_id, changes.c.incident_id.is_not(None))
    )
    texts = (cases.c.words, title, series.c.backend, series.c.variant)
    return set(db.scalars(query.where(sa.or_(*(_holds(text, word) for text in texts))).distinct()))


def commit_ids(db: Db, project_id: int, word: str, *, by_hash: bool) -> set[int]:
    """The commits with this word as their tag, in their subject or author, or as their hash."""
    tagged = sa.select(tags.c.commit_id).where(
        tags.c.project_id == project_id, sa.func.lower(tags.c.name) == word
    )
    fits = _holds(commits.c.subject, word) | _holds(commits.c.author, word)
    fits |= commits.c.id.in_(tagged) | (sa.func.lower(commits.c.sha) == word)
    if by_hash:
        # A whole hash also finds a commit that is known only by a short one.
        fits |= commits.c.sha.istartswith(word) | (commits.c.stem == word[:7])
    return set(db.scalars(sa.select(commits.c.id).where(commits.c.project_id == project_id, fits)))


def change_counts(db: Db, incident_ids: Iterable[int]) -> dict[int, int]:
    query = sa.select(changes.c.incident_id, sa.func.count()).group_by(changes.c.incident_id)
    rows = db.execute(query.where(among(db, changes.c.incident_id, incident_ids)))
    return {row[0]: row[1] for row in rows}


def assignees(db: Db, project_id: int) -> set[str]:
    query = sa.select(incidents.c.assignee).filter_by(project_id=project_id).distinct()
    return set(filter(None, db.scalars(query)))
