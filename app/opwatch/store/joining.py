"""Moving results from one series to another, and series from one device to another."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import sqlalchemy as sa

from opwatch.store import packing
from opwatch.store.analysis_tables import (
    backlog,
    changes,
    excursions,
    incidents,
    seen_changes,
    trends,
)
from opwatch.store.database import Db, Row
from opwatch.store.dialect import among
from opwatch.store.tables import (
    acceptances,
    cases,
    commits,
    device_names,
    devices,
    layouts,
    results,
    runs,
    series,
)

_FREED = "freed:"
_OLD, _NEW = sa.bindparam("old", type_=sa.Integer), sa.bindparam("new", type_=sa.Integer)

# Where results lie: by series id, the layouts that hold it, each with its number of runs.
Holdings = defaultdict[int, dict[int, int]]


def of_device(db: Db, device_id: int) -> Sequence[Row]:
    """A device's series with their cases' columns, those that were joined to others too."""
    query = (
        sa.select(series, *cases.c["suite", "name", "params", "version", "metric"])
        .join_from(series, cases)
        .where(series.c.device_id == device_id, ~series.c.key.startswith(_FREED))
    )
    return db.execute(query.order_by(series.c.id)).all()


def own_ids(db: Db, device_id: int, keys: Iterable[str]) -> dict[str, int]:
    """By key, the id of the series that has it, even if that was joined to another."""
    query = sa.select(series.c.key, series.c.id).filter_by(device_id=device_id)
    return {row.key: row.id for row in db.execute(query.where(among(db, series.c.key, keys)))}


def joins(db: Db, project_id: int) -> list[tuple[int, int]]:
    """The id of each series that was joined to another, with the id of that one."""
    query = sa.select(series.c.id, series.c.joined_to).filter_by(project_id=project_id)
    joined = query.where(series.c.joined_to.is_not(None)).order_by(series.c.id)
    return [(source, target) for source, target in db.execute(joined)]


def holdings(db: Db, device_id: int) -> Holdings:
    query = sa.select(runs.c.layout_id, sa.func.count()).filter_by(device_id=device_id)
    counts = {row[0]: row[1] for row in db.execute(query.group_by(runs.c.layout_id))}
    by_series: Holdings = defaultdict(dict)
    for layout_id, ids in _layouts(db, device_id):
        for series_id in ids if layout_id in counts else ():
            by_series[series_id][layout_id] = counts[layout_id]
    return by_series


def _layouts(db: Db, device_id: int) -> Iterator[tuple[int, list[int]]]:
    query = sa.select(layouts.c.id, layouts.c.series_ids).filter_by(device_id=device_id)
    return ((key, packing.unpack_ids(packed)) for key, packed in db.execute(query).all())


def join(db: Db, device_id: int, targets: Mapping[int, int]) -> None:
    """Give each key's results, past and future, to the value's series, which is no key itself."""
    if not targets:
        return
    for layout_id, ids in _layouts(db, device_id):
        if moves := [
            {"old": old_id, "new": targets[old_id]} for old_id in ids if old_id in targets
        ]:
            in_layout = results.c.run_id.in_(sa.select(runs.c.id).filter_by(layout_id=layout_id))
            statement = sa.update(results).where(in_layout, results.c.series_id == _OLD)
            db.execute(statement.values(series_id=_NEW), moves)
            moved = packing.pack_ids([targets.get(old_id, old_id) for old_id in ids])
            db.execute(sa.update(layouts).filter_by(id=layout_id).values(series_ids=moved))
    # Changes move too, so that those that are found again stay in their incidents.
    moves = [{"old": source, "new": target} for source, target in targets.items()]
    for table in (changes, seen_changes):
        db.execute(sa.update(table).filter_by(series_id=_OLD).values(series_id=_NEW), moves)
    earlier = sa.select(series.c.id, series.c.joined_to).filter_by(device_id=device_id)
    homes: dict[int, int | None] = {
        row.id: targets[row.joined_to] for row in db.execute(earlier) if row.joined_to in targets
    }
    homes |= {**targets, **dict.fromkeys(targets.values())}
    links = [{"old": series_id, "new": home} for series_id, home in homes.items()]
    db.execute(sa.update(series).filter_by(id=_OLD).values(joined_to=_NEW), links)
    for table in (trends, excursions, backlog):
        db.execute(sa.delete(table).where(among(db, table.c.series_id, targets)))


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


def rewrite_acceptances(db: Db, project_id: int, patterns: Mapping[str, str]) -> None:
    in_project = acceptances.c.commit_id.in_(
        sa.select(commits.c.id).filter_by(project_id=project_id)
    )
    for old, new in patterns.items():
        db.execute(
            sa.update(acceptances).where(in_project).filter_by(pattern=old).values(pattern=new)
        )


def merged_incidents(db: Db, project_id: int) -> defaultdict[int, list[int]]:
    """By incident id, the numbers of those that were merged into it."""
    query = sa.select(incidents.c.merged_into, incidents.c.number).where(
        incidents.c.project_id == project_id, incidents.c.merged_into.is_not(None)
    )
    merged = defaultdict(list)
    for survivor, number in db.execute(query.order_by(incidents.c.number)):
        merged[survivor].append(number)
    return merged
