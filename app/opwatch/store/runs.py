"""Runs: their headers, their layouts and the bodies that complete their documents."""

import hashlib
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import pydantic_core
import sqlalchemy as sa
from numpy.typing import NDArray

from opwatch.store import packing, results, tables
from opwatch.store.database import Db, Query, Row
from opwatch.store.dialect import (
    among,
    among_parameter,
    built_once,
    read_array,
    rows_among,
    select_for_array,
)
from opwatch.store.tables import layouts, projects, run_bodies, runs, series

# The fields of a result that repeat from run to run, and so live in its layout.
_SHAPE = (
    *("suite", "name", "backend", "variant", "params", "version", "metric", "unit", "better"),
    *("control", "bytes", "operations"),
)
# A result without a value has infinity.
_VALUE = np.dtype([("commit_id", "i4"), ("epoch", "i4"), ("value", "f8"), ("status", "i2")])
_STORED_ELSEWHERE = {*_SHAPE, "value", "samples"}


class StoredRun(NamedTuple):
    id: int
    public_id: str
    digest: str
    project_id: int
    device_id: int
    commit_id: int
    layout_id: int
    branch: str
    epoch: str
    variants: list[str]
    build_hash: str | None
    bench: str | None
    job: str | None
    result_count: int
    ok_count: int
    has_control: bool
    dirty: bool
    hidden: bool
    imported: bool
    started_at: datetime
    received_at: datetime


_SELECT = sa.select(*runs.c[StoredRun._fields])
# The runs that make points.
_COUNTED = ~runs.c.dirty & ~runs.c.hidden
_FIND = _SELECT.where(
    runs.c.public_id == sa.bindparam("public_id"), runs.c.project_id == sa.bindparam("project_id")
)
_FIND_LAYOUT = sa.select(layouts.c.id).where(
    layouts.c.device_id == sa.bindparam("device_id"), layouts.c.digest == sa.bindparam("digest")
)
_COMMITS_SINCE = sa.select(runs.c.commit_id).where(
    runs.c.device_id == sa.bindparam("device"), runs.c.id >= sa.bindparam("run")
)
_LAYOUTS = sa.select(layouts.c.id, layouts.c.series_ids)
_LAYOUTS_AFTER = sa.select(layouts.c.series_ids).where(
    layouts.c.id.in_(
        sa.select(runs.c.layout_id).where(
            runs.c.project_id == sa.bindparam("project"), runs.c.id > sa.bindparam("run")
        )
    )
)
_ADD = sa.insert(runs).returning(runs.c.id)
_ADD_BODY = sa.insert(run_bodies)


def _fetch(db: Db, query: Query, **given: Any) -> list[StoredRun]:
    return list(map(StoredRun._make, db.execute(query, given).all()))


def find(db: Db, project_id: int, public_id: str) -> StoredRun | None:
    return next(iter(_fetch(db, _FIND, project_id=project_id, public_id=public_id)), None)


@built_once
def _owners(db: Db) -> Query:
    query = sa.select(runs.c.public_id, projects.c.name).join_from(runs, projects)
    return query.where(among_parameter(db, runs.c.public_id, "ids")).order_by(runs.c.id)


def owners(db: Db, public_ids: Iterable[str]) -> dict[str, list[str]]:
    """By public id, the names of the projects that have such a run, the first to use it first."""
    names: dict[str, list[str]] = {}
    for public_id, name in db.execute(_owners(db), {"ids": list(public_ids)}):
        names.setdefault(public_id, []).append(name)
    return names


def layouts_holding(db: Db, series_ids: Iterable[int]) -> list[int]:
    """The layouts with any of these series. Their runs are where the series' results lie."""
    wanted = set(series_ids)
    devices = sa.select(series.c.device_id).where(among(db, series.c.id, wanted))
    query = sa.select(layouts.c.id, layouts.c.series_ids).where(layouts.c.device_id.in_(devices))
    return [key for key, ids in db.execute(query) if not wanted.isdisjoint(packing.unpack_ids(ids))]


def counted_holding(db: Db, series_ids: Iterable[int]) -> list[StoredRun]:
    """The runs with a result of any of these series."""
    held = among(db, runs.c.layout_id, layouts_holding(db, series_ids))
    return _fetch(db, _SELECT.where(held, _COUNTED))


def counted_values(db: Db, series_ids: Collection[int]) -> NDArray[np.void]:
    """A `_VALUE` for every result of these series that counts. Epochs are given as numbers."""
    project = sa.select(series.c.project_id).where(among(db, series.c.id, series_ids))
    keys = db.scalars(sa.select(tables.epochs.c.key).where(tables.epochs.c.project_id.in_(project)))
    result = tables.results.c
    epoch = sa.case({key: number for number, key in enumerate(["", *keys])}, value=runs.c.epoch)
    columns = [
        runs.c.commit_id,
        sa.cast(sa.func.coalesce(epoch, 0), sa.Integer),
        sa.func.coalesce(result.value, math.inf),
        result.status,
    ]
    query = select_for_array(db, columns).where(
        among(db, runs.c.layout_id, layouts_holding(db, series_ids)),
        _COUNTED,
        result.run_id == runs.c.id,
        result.series_id.in_(series_ids),
    )
    return read_array(db, query, _VALUE, {})


def at_commits(
    db: Db,
    commit_ids: Iterable[int],
    device_ids: Iterable[int] | None = None,
    *,
    counted_only: bool = True,
) -> list[StoredRun]:
    """In order of arrival."""
    query = _at_commits(db, device_ids is not None, counted_only)
    stored = _fetch(db, query, commits=list(commit_ids), devices=list(device_ids or ()))
    return sorted(stored, key=lambda run: run.id)


@built_once
def _at_commits(db: Db, of_devices: bool, counted_only: bool) -> Query:
    query = _SELECT.where(among_parameter(db, runs.c.commit_id, "commits"))
    if of_devices:
        # The sum keeps the planner off the device's index, which spans its whole history.
        query = query.where(among_parameter(db, runs.c.device_id + 0, "devices"))
    return query.where(_COUNTED) if counted_only else query


def newest(
    db: Db, project_id: int, *, device_id: int | None = None, before: int | None = None, limit: int
) -> list[StoredRun]:
    """The last to arrive, newest first."""
    owned = runs.c.project_id == project_id if device_id is None else runs.c.device_id == device_id
    query = _SELECT.where(owned) if before is None else _SELECT.where(owned, runs.c.id < before)
    return _fetch(db, query.order_by(runs.c.id.desc()).limit(limit))


def oldest(db: Db, project_id: int, *, after: int, limit: int) -> list[StoredRun]:
    query = _SELECT.where(runs.c.project_id == project_id, runs.c.id > after)
    return _fetch(db, query.order_by(runs.c.id).limit(limit))


def of_branches(db: Db, project_id: int, names: Iterable[str]) -> list[StoredRun]:
    return _fetch(
        db, _SELECT.where(runs.c.project_id == project_id, among(db, runs.c.branch, names))
    )


def set_hidden(db: Db, run_id: int, hidden: bool) -> None:
    db.execute(sa.update(runs).where(runs.c.id == run_id).values(hidden=hidden))


def commits_since(db: Db, device_id: int, run_id: int) -> list[int]:
    """The commits of a device's runs from this one on."""
    return list(db.scalars(_COMMITS_SINCE, {"device": device_id, "run": run_id}))


def series_ids(db: Db, of: Iterable[StoredRun]) -> dict[int, list[int]]:
    """By layout id, the series of these runs' results, in the documents' order."""
    rows = rows_among(db, _LAYOUTS, layouts.c.id, {run.layout_id for run in of})
    return {key: packing.unpack_ids(ids) for key, ids in rows}


def work_counts(
    db: Db, layout_ids: Iterable[int], wanted: Collection[int]
) -> dict[int, dict[int, tuple[float | None, float | None]]]:
    """By layout id and series id, the bytes and operations of those wanted that give either."""
    query = sa.select(*layouts.c["id", "series_ids", "shapes"])
    return {
        key: {
            series_id: (shape.get("bytes"), shape.get("operations"))
            for series_id, shape in zip(
                packing.unpack_ids(ids), packing.unpack_json(shapes), strict=True
            )
            if series_id in wanted and (shape.get("bytes") or shape.get("operations"))
        }
        for key, ids, shapes in db.execute(query.where(among(db, layouts.c.id, layout_ids)))
    }


def series_after(db: Db, project_id: int, run_id: int) -> set[int]:
    """The series of the runs that arrived after this one."""
    packed = db.scalars(_LAYOUTS_AFTER, {"project": project_id, "run": run_id})
    return {series_id for ids in packed for series_id in packing.unpack_ids(ids)}


def add(db: Db, header: Mapping[str, Any], document: Mapping[str, Any], ids: Sequence[int]) -> int:
    """Store a run of these series but for its values, which `results.add` does. Returns its id."""
    sent = document["results"]
    shapes = [{key: result[key] for key in _SHAPE if key in result} for result in sent]
    rest = [{key: result[key] for key in result if key not in _STORED_ELSEWHERE} for result in sent]
    layout_id = _ensure_layout(db, header["device_id"], ids, shapes)
    run_id: int = db.execute(_ADD, {**header, "layout_id": layout_id}).scalar_one()
    body = {
        "run_id": run_id,
        "document": packing.pack_json({**document, "results": rest}),
        "samples": packing.pack_samples([result.get("samples", ()) for result in sent]),
    }
    db.execute(_ADD_BODY, body)
    return run_id


def _ensure_layout(db: Db, device_id: int, ids: Sequence[int], shapes: list[Any]) -> int:
    # Should a later release spell this JSON otherwise, a layout is merely stored twice.
    digest = hashlib.sha256(pydantic_core.to_json([ids, shapes])).hexdigest()[:32]
    where = {"device_id": device_id, "digest": digest}
    known: int | None = db.scalar(_FIND_LAYOUT, where)
    if known is not None:
        return known
    packed = {"series_ids": packing.pack_ids(ids), "shapes": packing.pack_json(shapes)}
    added: int = db.execute(sa.insert(layouts).returning(layouts.c.id), where | packed).scalar_one()
    return added


def headers(db: Db, run_ids: Iterable[int]) -> dict[int, dict[str, Any]]:
    """By run id, the run's document without its results."""
    query = sa.select(run_bodies.c.run_id, run_bodies.c.document).where(
        among(db, run_bodies.c.run_id, run_ids)
    )
    return {row.run_id: packing.unpack_header(row.document) for row in db.execute(query)}


def documents(db: Db, of: Sequence[StoredRun]) -> dict[int, tuple[dict[str, Any], list[int]]]:
    """By run id, the run's whole document and the series of each of its results."""
    query = (
        sa.select(run_bodies, layouts.c.series_ids, layouts.c.shapes)
        .join_from(runs, run_bodies)
        .join(layouts, runs.c.layout_id == layouts.c.id)
        .where(among(db, runs.c.id, [run.id for run in of]))
    )
    rows = db.execute(query).all()
    held = {row.run_id: packing.unpack_ids(row.series_ids) for row in rows}
    stored = results.of_runs(db, [(set(ids), [run_id]) for run_id, ids in held.items()])
    values = {(row.run_id, row.series_id): row.value for row in stored}
    return {
        row.run_id: (
            _assemble(row, [values[row.run_id, series_id] for series_id in held[row.run_id]]),
            held[row.run_id],
        )
        for row in rows
    }


def excerpts(
    db: Db, of: Sequence[StoredRun], wanted: Collection[int]
) -> dict[int, tuple[dict[str, Any], list[int]]]:
    """`documents` with only these series' results, which lack their names and values."""
    held = series_ids(db, of)
    query = sa.select(run_bodies).where(among(db, run_bodies.c.run_id, [run.id for run in of]))
    bodies = {row.run_id: row for row in db.execute(query)}
    cut = {}
    for run in of:
        body, ids = bodies[run.id], held[run.layout_id]
        document, samples = packing.unpack_json(body.document), _samples(body, len(ids))
        kept = [index for index, series_id in enumerate(ids) if series_id in wanted]
        document["results"] = [document["results"][i] | {"samples": samples[i]} for i in kept]
        cut[run.id] = document, [ids[index] for index in kept]
    return cut


def _samples(body: Row, count: int) -> list[list[float]]:
    return packing.unpack_samples(body.samples, count) if body.samples else [[]] * count


def _assemble(row: Row, values: Sequence[float | None]) -> dict[str, Any]:
    document: dict[str, Any] = packing.unpack_json(row.document)
    samples = _samples(row, len(values))
    parts = zip(packing.unpack_json(row.shapes), document["results"], values, samples, strict=True)
    document["results"] = [
        shape | rest | {"value": value, "samples": own_samples or None}
        for shape, rest, value, own_samples in parts
    ]
    return document
