"""Renaming, retiring and merging devices. A former name stays an alias."""

from dataclasses import replace

from opwatch.errors import Conflict, Invalid
from opwatch.services.admin.plan import Plan
from opwatch.services.admin.series import check_alike
from opwatch.services.devices import get
from opwatch.store import backlog, devices, joining, projects, series
from opwatch.store.database import Db
from opwatch.store.projects import Project


def rename(db: Db, project: Project, name: str, new_name: str) -> None:
    device = get(db, project, name)
    holder = devices.find(db, project.id, new_name)
    if holder and holder.id != device.id:
        raise Conflict(f"{new_name!r} names the device {holder.name!r}: merge the two instead")
    devices.add_name(db, project.id, device.id, new_name)
    devices.edit(db, replace(device, name=new_name))
    # Patterns that mute series may name the device.
    if project.settings.muted:
        backlog.enqueue(db, project, [row.id for row in joining.of_device(db, device.id)])


def set_retired(db: Db, project: Project, name: str, retired: bool) -> None:
    """A retired device keeps its history, and is no longer reported as quiet."""
    devices.edit(db, replace(get(db, project, name), retired=retired))


def merge(db: Db, project: Project, name: str, into: str) -> Plan:
    source, target = get(db, project, name), get(db, project, into, "into")
    if source.id == target.id:
        raise Invalid(f"{name!r} and {into!r} are one device already")
    ours = joining.of_device(db, source.id)
    theirs = series.by_keys(db, target.id, [row.key for row in ours])
    shared = [row for row in ours if row.key in theirs]
    live = [row for row in shared if row.joined_to is None]
    for row in live:
        check_alike(row.name, [row, theirs[row.key]])

    def apply() -> None:
        joining.join(db, source.id, {row.id: theirs[row.key].id for row in live})
        joining.free_keys(db, [row.id for row in shared])
        joining.move_device(db, project.id, source.id, target.id)
        newest = max(source, target, key=lambda device: device.last_contact_at)
        devices.edit(db, replace(newest, id=target.id, name=target.name, retired=target.retired))
        projects.void_cached_history(db, project.id)
        backlog.enqueue(db, project, [row.id for row in joining.of_device(db, target.id)])

    results = joining.result_count(db, [row.id for row in ours])
    effect = (
        f"Move {results:,} results from {source.name!r} to {target.name!r}, joining "
        f"{len(live):,} series that both have. {source.name!r} becomes an alias."
    )
    return Plan([effect], apply)
