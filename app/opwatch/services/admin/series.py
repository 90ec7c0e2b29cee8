"""Joining series whose histories were split, by hand or by a project's rules for params."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opwatch.errors import Conflict
from opwatch.services import ingest
from opwatch.services.admin.plan import Plan
from opwatch.services.identity import Identity
from opwatch.services.series import get
from opwatch.store import backlog, devices, joining, projects, series
from opwatch.store.database import Db, Row
from opwatch.store.projects import Project, ProjectSettings


def join(db: Db, project: Project, series_id: int, into: int) -> Plan:
    source, target = get(db, project, series_id), get(db, project, into)
    if source.device_id != target.device_id:
        raise Conflict("the two series are on different devices: merge the devices first")
    if source.id == target.id:
        raise Conflict("the two are one series already")
    check_alike(source.item.name, [source.item, target.item])
    _check_apart(db, source.item.name, [source.id, target.id])

    def apply() -> None:
        joining.join(db, source.device_id, {source.id: target.id})
        backlog.enqueue(db, project, [target.id])

    effect = (
        f"Move {joining.result_count(db, [source.id]):,} results of {source.item.title} on "
        f"{source.item.device}, and all to come, to {target.item.title}."
    )
    return Plan([effect], apply)


def configure(db: Db, project: Project, edits: ProjectSettings) -> Plan:
    """Change the settings that `edits` sets. New rules for params apply to the past too."""
    before = project.settings
    after = before.model_copy(update=edits.model_dump(exclude_unset=True))
    changed = {name for name, value in after if value != getattr(before, name)}
    groups = (
        _regrouped(db, project, after) if changed & {"ignored_params", "param_defaults"} else {}
    )

    def apply() -> None:
        projects.save_settings(db, project.id, after)
        for device_id, its in groups.items():
            _rekey(db, replace(project, settings=after), device_id, its)
        if groups or changed & {"smallest_change", "muted"}:
            backlog.enqueue(db, project, None)

    moved = sum(row.key != key.key for its in groups.values() for key in its for row in its[key])
    effect = f"Drop params from {moved:,} series, and join those that become the same."
    return Plan([effect] if moved else [], apply)


def check_alike(name: str, each: Sequence[Any]) -> None:
    kinds = {(it.unit, it.better) for it in each}
    if len(kinds) > 1:
        listed = " and ".join(sorted(f"{unit or 'no unit'} ({better})" for unit, better in kinds))
        raise Conflict(f"the series of {name!r} measure different things: {listed}")


def _check_apart(db: Db, name: str, series_ids: Sequence[int]) -> None:
    if len(series_ids) > 1 and joining.share_a_run(db, series_ids):
        raise Conflict(f"one run measured these series of {name!r} side by side, so they differ")


def _regrouped(
    db: Db, project: Project, settings: ProjectSettings
) -> dict[int, dict[Identity, list[Row]]]:
    """By device id, the identities that some series newly has, each with all its series."""
    groups = {}
    for device_id in devices.of_project(db, project.id):
        alike = defaultdict(list)
        for row in joining.of_device(db, device_id):
            if row.joined_to is None:
                alike[Identity.of(row._asdict(), settings)].append(row)
        new = {key: rows for key, rows in alike.items() if any(row.key != key.key for row in rows)}
        for identity, rows in new.items():
            check_alike(identity.name, rows)
            _check_apart(db, identity.name, [row.id for row in rows])
        if new:
            groups[device_id] = new
    return groups


def _rekey(db: Db, project: Project, device_id: int, groups: dict[Identity, list[Row]]) -> None:
    keys = [identity.key for identity in groups]
    known = series.by_keys(db, device_id, keys)
    if new := [identity for identity in groups if identity.key not in known]:
        ingest.create_series(db, project, device_id, new)
        known = series.by_keys(db, device_id, keys)
    targets = {row.id: known[key.key].id for key, rows in groups.items() for row in rows}
    targets = {old: target for old, target in targets.items() if old != target}
    series.describe(
        db,
        {
            known[key.key].id: (rows[0].unit, rows[0].better, any(row.control for row in rows))
            for key, rows in groups.items()
        },
    )
    joining.join(db, device_id, targets)
    # If the rule is ever taken back, results with these params start series of their own again.
    joining.free_keys(db, list(targets))
