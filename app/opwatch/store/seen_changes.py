"""The changes that each incident had when its state was last set."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields

import sqlalchemy as sa

from opwatch.store.analysis_tables import changes, seen_changes
from opwatch.store.database import Db
from opwatch.store.dialect import among
from opwatch_agent.wire.answers import IncidentKind


@dataclass(frozen=True, slots=True)
class SeenChange:
    incident_id: int
    series_id: int
    outcome: IncidentKind
    last_good_id: int | None
    first_bad_id: int
    before: float | None
    after: float | None


_NAMES = tuple(field.name for field in fields(SeenChange))


def of_incidents(db: Db, incident_ids: Iterable[int]) -> list[SeenChange]:
    query = sa.select(*seen_changes.c[_NAMES]).order_by(seen_changes.c.id)
    rows = db.execute(query.where(among(db, seen_changes.c.incident_id, incident_ids)))
    return [SeenChange(*row) for row in rows]


def record(db: Db, incident_id: int) -> None:
    """Note an incident's present changes, in place of what was noted of the same series."""
    own = (changes.c.incident_id == incident_id) & changes.c.outcome.is_not(None)
    renewed = seen_changes.c.series_id.in_(sa.select(changes.c.series_id).where(own))
    db.execute(sa.delete(seen_changes).filter_by(incident_id=incident_id).where(renewed))
    present = sa.select(*changes.c[_NAMES]).where(own)
    db.execute(sa.insert(seen_changes).from_select(_NAMES, present))


def add(db: Db, seen: Sequence[SeenChange]) -> None:
    if seen:
        db.execute(sa.insert(seen_changes), [asdict(change) for change in seen])


def move(db: Db, source_id: int, target_id: int, series_ids: Iterable[int]) -> None:
    """Give what one incident noted of these series to another incident."""
    chosen = sa.update(seen_changes).where(among(db, seen_changes.c.series_id, series_ids))
    db.execute(chosen.filter_by(incident_id=source_id).values(incident_id=target_id))
