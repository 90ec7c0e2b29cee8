"""Explanations, and the work of making them. Whoever changes one holds its project's lock.

One is about two commits, and an incident or a gate finds it by those. So it follows an incident
through merges and reanalysis, and is never shown for a range that it is not about.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from opwatch.store import jobs
from opwatch.store.database import Db
from opwatch.store.dialect import among
from opwatch.store.job_tables import explanations
from opwatch_agent.wire.explanation import Explanation
from opwatch_agent.wire.jobs import Offer

LONGEST_WAIT = timedelta(minutes=15)
# Beyond these, a message or a comment leaves the clues to the page.
_MOST_SENTENCES, _LONGEST_SENTENCE = 5, 600


@dataclass(frozen=True)
class StoredExplanation:
    id: int
    base: str
    head: str
    improvement: bool
    device: str
    bench: str
    variant: str
    watched: str
    approved: bool
    case_name: str | None
    slowdown: float | None
    agent: str | None
    attempts: int
    sentences: list[str] | None
    message: str
    created_at: datetime
    finished_at: datetime | None

    @property
    def offer(self) -> Offer:
        return Offer(device=self.device, bench=self.bench, variant=self.variant)

    @property
    def subject(self) -> tuple[str, bool, Offer]:
        """What it is about, among those of one head."""
        return self.base, self.improvement, self.offer

    @property
    def is_done(self) -> bool:
        return self.sentences is not None

    def is_awaited(self, now: datetime) -> bool:
        """Whether a message or a gate should still wait for it."""
        return not self.finished_at and now - self.created_at < LONGEST_WAIT


_STORED = sa.select(*(explanations.c[field.name] for field in fields(StoredExplanation)))


def _select(
    db: Db, project_id: int, *conditions: sa.ColumnElement[bool]
) -> list[StoredExplanation]:
    """Oldest first, under the devices' present names."""
    query = _STORED.where(explanations.c.project_id == project_id, *conditions)
    stored = [StoredExplanation(*row) for row in db.execute(query.order_by(explanations.c.id))]
    names = jobs.present_names(db, project_id, {row.device for row in stored})
    return [replace(row, device=names[row.device]) for row in stored]


def find(db: Db, project_id: int, explanation_id: int) -> StoredExplanation | None:
    return next(iter(_select(db, project_id, explanations.c.id == explanation_id)), None)


def at_heads(db: Db, project_id: int, shas: Iterable[str]) -> list[StoredExplanation]:
    return _select(db, project_id, among(db, explanations.c.head, list(shas)))


def unfinished(db: Db, project_id: int) -> list[StoredExplanation]:
    return _select(db, project_id, explanations.c.finished_at.is_(None))


def done(db: Db, project_id: int) -> list[StoredExplanation]:
    return _select(db, project_id, explanations.c.sentences.is_not(None))


def unannounced(db: Db, project_id: int) -> list[StoredExplanation]:
    return _select(db, project_id, explanations.c.sentences.is_not(None), ~explanations.c.announced)


def document(db: Db, explanation_id: int) -> Explanation:
    query = sa.select(explanations.c.document).filter_by(id=explanation_id)
    return Explanation.model_validate(db.scalar(query))


def add(db: Db, project_id: int, **values: Any) -> int:
    statement = sa.insert(explanations).values(project_id=project_id, **values)
    return int(db.execute(statement.returning(explanations.c.id)).one().id)


def update(db: Db, explanation_ids: Iterable[int], **values: Any) -> None:
    statement = sa.update(explanations).where(among(db, explanations.c.id, explanation_ids))
    db.execute(statement.values(**values))


def finish(db: Db, explanation_id: int, explanation: Explanation, now: datetime) -> None:
    sentences = [clue.text for clue in explanation.clues]
    if not sentences and (explanation.unchanged or explanation.functions):
        sentences = [explanation.summary]
    update(
        db,
        [explanation_id],
        document=explanation.model_dump(mode="json", exclude_defaults=True),
        sentences=[text[:_LONGEST_SENTENCE] for text in sentences[:_MOST_SENTENCES] if text],
        message="",
        finished_at=now,
    )


def remove(db: Db, explanation_ids: Iterable[int]) -> None:
    db.execute(sa.delete(explanations).where(among(db, explanations.c.id, explanation_ids)))
