"""Renaming, retiring and merging devices. A former name stays an alias."""

from collections import defaultdict
from dataclasses import replace

from opwatch.errors import Conflict, Invalid
from opwatch.services import history, jobs
from opwatch.services.admin.plan import Plan
from opwatch.services.admin.series import check_joinable, common_facts
from opwatch.services.history.devices import get
from opwatch.services.incidents import standing
from opwatch.services.policy import editing
from opwatch.store import acceptances, backlog, devices, joining, projects, series
from opwatch.store.database import Db, Row
from opwatch.store.projects import Project
from opwatch_agent.wire.text import counted


def rename(db: Db, project: Project, name: str, new_name: str) -> None:
    device = get(db, project, name)
    holder = devices.find(db, project.id, new_name)
    if holder and holder.id != device.id:
        raise Conflict(f"{new_name!r} names the device {holder.name!r}: merge the two instead")
    devices.add_name(db, project.id, device.id, new_name)
    devices.edit(db, replace(device, name=new_name))
    _rename_in_patterns(db, project, device.name, new_name)
    # A mute or a rule with a wildcard may now match its series, or no longer.
    if project.settings.muted or project.policy_json:
        backlog.enqueue(db, project, [row.id for row in joining.of_device(db, device.id)])


def set_retired(db: Db, project: Project, name: str, retired: bool) -> None:
    """A retired device keeps its history. It loses its jobs, and nothing waits for it."""
    device = get(db, project, name)
    devices.edit(db, replace(device, retired=retired))
    standing.update(db, project, history.of(db, project).trunk, [device.id])
    jobs.expire(db, project)


def merge(db: Db, project: Project, name: str, into: str) -> Plan:
    source, target = get(db, project, name), get(db, project, into, "into")
    if source.id == target.id:
        raise Invalid(f"{name!r} and {into!r} are one device already")
    ours = joining.of_device(db, source.id)
    theirs = {row.id: row for row in joining.of_device(db, target.id)}
    homes = {row.key: row.joined_to or row.id for row in theirs.values()}
    shared = [row for row in ours if row.key in homes]
    targets = {row.id: homes[row.key] for row in shared if not row.joined_to}
    groups: defaultdict[int, list[Row]] = defaultdict(list)
    for row in shared:
        if home := targets.get(row.id):
            groups[home].append(row)
    held = joining.holdings(db, source.id)
    for home, rows in groups.items():
        rows.append(theirs[home])
        check_joinable(rows, held)

    def apply() -> None:
        series.describe(db, {home: common_facts(rows) for home, rows in groups.items()})
        joining.join(db, source.id, targets)
        joining.free_keys(db, [row.id for row in shared])
        joining.move_device(db, project.id, source.id, target.id)
        newest = max(source, target, key=lambda device: device.last_run_at)
        heard = max(source.last_contact_at, target.last_contact_at)
        merged = replace(newest, id=target.id, name=target.name, last_contact_at=heard)
        devices.edit(db, replace(merged, retired=source.retired and target.retired))
        _rename_in_patterns(db, project, source.name, target.name)
        projects.invalidate_cached_history(db, project.id)
        backlog.enqueue(db, project, [row.id for row in joining.of_device(db, target.id)])

    results = sum(sum(by_layout.values()) for by_layout in held.values())
    effect = (
        f"Move {counted(results, 'result')} from {source.name!r} to {target.name!r}, joining "
        f"{len(targets):,} series that both have. {source.name!r} becomes an alias."
    )
    return Plan([effect], apply)


def _rename_in_patterns(db: Db, project: Project, old: str, new: str) -> None:
    """What was muted, ruled or accepted on a device, as in `concat@h100`, stays so."""

    def renamed(pattern: str) -> str:
        return pattern.removesuffix(old) + new if pattern.endswith(f"@{old}") else pattern

    muted = [renamed(pattern) for pattern in project.settings.muted]
    projects.save_settings(db, project.id, project.settings.model_copy(update={"muted": muted}))
    editing.rename_device(db, project, old, new)
    accepted = {row.pattern for row in acceptances.of_project(db, project.id)}
    joining.rewrite_acceptances(
        db,
        project.id,
        {pattern: renamed(pattern) for pattern in accepted if renamed(pattern) != pattern},
    )
