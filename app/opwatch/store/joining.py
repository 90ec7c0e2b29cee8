"""Moving results from one series to another, and series from one device to another."""

from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from opwatch.store import packing
from opwatch.store.analysis_tables import backlog, changes, excursions, incidents, trends
from opwatch.store.database import Db, Row
from opwatch.store.dialect import among
from opwatch.store.tables import cases, device_names, devices, layouts, results, runs, series

_FREED = "freed:"


def of_device(db: Db, device_id: int) -> Sequence[Row]:
    """A device's series with their cases' columns, those that were joined to others too."""
    query = (
        sa.select(series, *cases.c["suite", "name", "params", "version", "metric"])
        .join_from(series, cases)
        .where(series.c.device_id == device_id, ~series.c.key.startswith(_FREED))
    )
    return db.execute(query.order_by(series.c.id)).all()


def result_count(db: Db, series_ids: Sequence[int]) -> int:
    query = sa.select(sa.func.count()).where(among(db, results.c.series_id, series_ids))
    return db.scalar(query) or 0


def share_a_run(db: Db, series_ids: Sequence[int]) -> bool:
    query = (
        sa.select(results.c.run_id)
        .where(among(db, results.c.series_id, series_ids))
        .group_by(results.c.run_id)
        .having(sa.func.count() > 1)
    )
    return db.scalar(query.limit(1)) is not None


def join(db: Db, device_id: int, targets: Mapping[int, int]) -> None:
    """Give each key's results, past and future, to the value's series."""
    if not targets:
        return
    moves = [{"old": old, "new": new} for old, new in targets.items()]
    old, new = sa.bindparam("old", type_=sa.Integer), sa.bindparam("new", type_=sa.Integer)
    # Changes move too, so that those that are found again stay in their incidents.
    for column in (results.c.series_id, changes.c.series_id, series.c.joined_to):
        db.execute(sa.update(column.table).where(column == old).values({column: new}), moves)
    db.execute(sa.update(series).where(series.c.id == old).values(joined_to=new), moves)
    for table in (trends, excursions, backlog):
        db.execute(sa.delete(table).where(among(db, table.c.series_id, targets)))
    query = sa.select(layouts.c.id, layouts.c.series_ids).filter_by(device_id=device_id)
    for layout_id, packed in db.execute(query).all():
        ids = packing.unpack_ids(packed)
        if not targets.keys().isdisjoint(ids):
            moved = packing.pack_ids([targets.get(each, each) for each in ids])
            db.execute(sa.update(layouts).filter_by(id=layout_id).values(series_ids=moved))


def free_keys(db: Db, series_ids: Sequence[int]) -> None:
    """Let future results with these joined series' keys go elsewhere. Their ids still resolve."""
    freed = sa.literal(_FREED) + sa.cast(series.c.id, sa.Text)
    db.execute(sa.update(series).where(among(db, series.c.id, series_ids)).values(key=freed))


def move_device(db: Db, project_id: int, source: int, target: int) -> None:
    """Give a device's rows and names to another, and delete it. No key may be on both."""
    for table in (series, layouts, runs, device_names):
        db.execute(sa.update(table).filter_by(device_id=source).values(device_id=target))
    query = sa.select(incidents.c.id, incidents.c.device_ids).filter_by(project_id=project_id)
    for incident_id, ids in db.execute(query).all():
        if source in ids:
            moved = sorted({*ids, target} - {source})
            db.execute(sa.update(incidents).filter_by(id=incident_id).values(device_ids=moved))
    db.execute(sa.delete(devices).filter_by(id=source))
