"""Cases and series."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from opwatch.store import bulk
from opwatch.store.database import Db, Query, Row
from opwatch.store.dialect import among, among_parameter, built_once
from opwatch.store.tables import cases, device_names, devices, series
from opwatch_agent.wire import Better
from opwatch_agent.wire.answers import Series
from opwatch_agent.wire.jobs import BENCH_SUITE
from opwatch_agent.wire.run import BUILD_RESULT


@dataclass(frozen=True, slots=True)
class StoredSeries:
    id: int
    device_id: int
    # Shared by the series that differ only in their metric.
    family: str
    item: Series

    @property
    def is_build(self) -> bool:
        return is_build(self.item)


def is_build(item: Series) -> bool:
    """A build, or a watch's bench as a whole: it has a result only when it fails."""
    return (item.name == BUILD_RESULT or item.suite == BENCH_SUITE) and not item.metric


@dataclass(frozen=True)
class SeriesFilter:
    """Each field that is set must match exactly, but for `q`, whose words may stand anywhere."""

    device: str | None = None
    backend: str | None = None
    variant: str | None = None
    suite: str | None = None
    name: str | None = None
    metric: str | None = None
    case: int | None = None
    q: str | None = None


# Rows become series a part at a time, so that a whole project is not in memory twice.
_ROWS_AT_ONCE = 1000

_SELECT = (
    sa.select(
        *series.c["id", "device_id", "family", "backend", "variant", "unit", "better", "control"],
        series.c.shown_case_id.label("case"),
        devices.c.name.label("device"),
        *cases.c["suite", "name", "params", "version", "metric"],
    )
    .join_from(series, cases, series.c.case_id == cases.c.id)
    .join(devices, series.c.device_id == devices.c.id)
    .where(series.c.joined_to.is_(None))
    .order_by(series.c.id)
)
_BUILD_CASES = sa.select(cases.c.id).where(
    cases.c.project_id == sa.bindparam("project"),
    cases.c.metric == "",
    (cases.c.name == BUILD_RESULT) | (cases.c.suite == BENCH_SUITE),
)
_BUILDS = _SELECT.where(series.c.case_id.in_(_BUILD_CASES))
_sibling = series.alias("sibling")
# A series without a metric holds statuses that belong to its family. It shows only if it is alone.
_IS_LISTED = (cases.c.metric != "") | ~sa.exists().where(
    _sibling.c.device_id == series.c.device_id,
    _sibling.c.family == series.c.family,
    _sibling.c.id != series.c.id,
)


def _fetch(db: Db, query: Query, **given: Any) -> list[StoredSeries]:
    result = db.execute(query, given)
    # Row._asdict takes longer than the query and the validation together.
    names = tuple(result.keys())
    rows = (
        dict(zip(names, row, strict=True))
        for part in result.partitions(_ROWS_AT_ONCE)
        for row in part
    )
    return [
        StoredSeries(row["id"], row["device_id"], row["family"], Series.model_validate(row))
        for row in rows
    ]


def by_ids(db: Db, ids: Iterable[int]) -> list[StoredSeries]:
    return _fetch(db, _by_ids(db), ids=list(ids))


@built_once
def _by_ids(db: Db) -> Query:
    return _SELECT.where(among_parameter(db, series.c.id, "ids"))


def find(db: Db, project_id: int, series_id: int) -> StoredSeries | None:
    """The series with this id, or the one that it was joined to."""
    target = sa.select(sa.func.coalesce(_sibling.c.joined_to, _sibling.c.id)).where(
        _sibling.c.id == series_id, _sibling.c.project_id == project_id
    )
    return next(iter(_fetch(db, _SELECT.where(series.c.id == target.scalar_subquery()))), None)


def of_cases(
    db: Db, case_ids: Iterable[int], device_ids: Iterable[int] | None = None
) -> list[StoredSeries]:
    query = _SELECT.where(among(db, series.c.shown_case_id, case_ids), _IS_LISTED)
    if device_ids is not None:
        # The sum keeps the planner on the case's index, and off the device's.
        query = query.where(among(db, series.c.device_id + 0, device_ids))
    return _fetch(db, query)


def _in_families(db: Db) -> sa.ColumnElement[bool]:
    """Whether a series shares a family with one of the parameter `ids`."""
    member = series.alias("member")
    related = (_sibling.c.device_id == member.c.device_id) & (_sibling.c.family == member.c.family)
    siblings = sa.select(_sibling.c.id).join_from(member, _sibling, related)
    return series.c.id.in_(siblings.where(among_parameter(db, member.c.id, "ids")))


@built_once
def _with_families(db: Db) -> Query:
    return _SELECT.where(_in_families(db))


def with_families(db: Db, ids: Iterable[int]) -> list[StoredSeries]:
    """These series, and the others of their families."""
    return _fetch(db, _with_families(db), ids=list(ids))


@built_once
def _status_holders(db: Db) -> Query:
    return (
        sa.select(series.c.device_id, series.c.family, series.c.id)
        .join(cases, series.c.case_id == cases.c.id)
        .where(_in_families(db), cases.c.metric == "")
    )


def status_holders(db: Db, ids: Iterable[int]) -> dict[tuple[int, str], int]:
    """By device and family, the id of the metric-less series in these series' families."""
    rows = db.execute(_status_holders(db), {"ids": list(ids)})
    return {(device, family): holder for device, family, holder in rows}


def of_same_builds(db: Db, ids: Iterable[int]) -> list[int]:
    """The series that share a device, a backend and a variant with any of these."""
    build = series.c.device_id, series.c.backend, series.c.variant
    builds = sa.select(*build).where(among(db, series.c.id, ids)).distinct().subquery()
    same = (column == builds.c[column.name] for column in build)
    return list(db.scalars(sa.select(series.c.id).join(builds, sa.and_(*same))))


def builds_of(db: Db, project_id: int) -> list[StoredSeries]:
    """The series of broken builds and benches."""
    return _fetch(db, _BUILDS, project=project_id)


def search(
    db: Db, project_id: int, wanted: SeriesFilter, *, after: int = 0, limit: int | None = None
) -> list[StoredSeries]:
    query = _SELECT.where(series.c.project_id == project_id, series.c.id > after, _IS_LISTED)
    exact = {
        series.c.backend: wanted.backend,
        series.c.variant: wanted.variant,
        series.c.shown_case_id: wanted.case,
        cases.c.suite: wanted.suite,
        cases.c.name: wanted.name,
        cases.c.metric: wanted.metric,
    }
    query = query.where(*(column == value for column, value in exact.items() if value is not None))
    if wanted.device is not None:
        named = sa.select(device_names.c.device_id).filter_by(
            project_id=project_id, name=wanted.device
        )
        query = query.where(series.c.device_id.in_(named))
    words = (
        cases.c.words
        + " "
        + sa.func.lower(
            devices.c.name + " " + series.c.backend + " " + series.c.variant, type_=sa.Text
        )
    )
    for word in (wanted.q or "").lower().split():
        query = query.where(words.contains(word, autoescape=True))
    return _fetch(db, query.limit(limit))


@built_once
def _by_keys(db: Db) -> Query:
    return (
        sa.select(_sibling.c.key, *series.c["id", "unit", "better", "control"])
        .join_from(
            _sibling, series, series.c.id == sa.func.coalesce(_sibling.c.joined_to, _sibling.c.id)
        )
        .where(
            _sibling.c.device_id == sa.bindparam("device"),
            among_parameter(db, _sibling.c.key, "keys"),
        )
    )


def by_keys(db: Db, device_id: int, keys: Iterable[str]) -> dict[str, Row]:
    """By key, the key, id, unit, better and control of the series that takes such results."""
    rows = db.execute(_by_keys(db), {"device": device_id, "keys": list(keys)}).all()
    return {row[0]: row for row in rows}


def ensure_cases(
    db: Db, project_id: int, wanted: Mapping[str, Mapping[str, Any]]
) -> dict[str, int]:
    """The id of each case by its key. Those that are new are added from their columns."""
    query = sa.select(cases.c.key, cases.c.id).where(
        cases.c.project_id == project_id, among(db, cases.c.key, wanted)
    )
    ids = {row.key: row.id for row in db.execute(query)}
    new = [
        {"project_id": project_id, "key": key, **columns}
        for key, columns in wanted.items()
        if key not in ids
    ]
    if new:
        db.execute(sa.insert(cases), new)
        ids = {row.key: row.id for row in db.execute(query)}
    return ids


def add(db: Db, rows: Sequence[Mapping[str, Any]]) -> None:
    bulk.insert(db, series, rows)


def line_up_failures(db: Db, project_id: int, names: Iterable[str]) -> None:
    """Show the series of these names that have no metric under the case that others measure."""
    query = sa.select(*cases.c["id", "metric", "suite", "name", "version", "params"]).where(
        cases.c.project_id == project_id, among(db, cases.c.name, names)
    )
    measured: dict[str, int] = {}
    failed = {}
    for case_id, metric, *identity in db.execute(query.order_by(cases.c.id)):
        key = json.dumps(identity, sort_keys=True)
        if metric:
            measured.setdefault(key, case_id)
        else:
            failed[key] = case_id
    if moves := [{"own": failed[key], "shown": measured[key]} for key in failed.keys() & measured]:
        statement = sa.update(series).filter_by(case_id=sa.bindparam("own"))
        db.execute(statement.values(shown_case_id=sa.bindparam("shown")), moves)


def describe(db: Db, learnt: Mapping[int, tuple[str, Better | None, bool]]) -> None:
    """Set series' unit, direction and control flag, by id."""
    rows = [
        {"id": series_id, "unit": unit, "better": better, "control": control}
        for series_id, (unit, better, control) in learnt.items()
    ]
    bulk.update(db, series, rows)
