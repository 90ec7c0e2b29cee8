"""Devices, their names, and the epochs that they went through."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from datetime import datetime

import sqlalchemy as sa

from opwatch.store.database import Db
from opwatch.store.dialect import among, built_once, upsert
from opwatch.store.tables import device_epochs, device_names, devices, epochs


@dataclass(frozen=True)
class StoredDevice:
    id: int
    name: str
    description: dict[str, str]
    last_run_at: datetime
    last_contact_at: datetime
    retired: bool

    @property
    def is_active(self) -> bool:
        """Whether it counts: only an active device gets jobs, is awaited or can need attention.

        A device that has gone quiet is still active, so that its silence is noticed.
        """
        return not self.retired


# `StoredDevice.is_active`, for queries.
IS_ACTIVE = ~devices.c.retired

_SELECT = sa.select(*(devices.c[field.name] for field in fields(StoredDevice)))
_FIND = _SELECT.join(device_names, device_names.c.device_id == devices.c.id).where(
    device_names.c.project_id == sa.bindparam("project"),
    device_names.c.name == sa.bindparam("name"),
)
_FIND_EPOCH = sa.select(device_epochs.c.epoch).where(
    device_epochs.c.device_id == sa.bindparam("device"),
    device_epochs.c.facts_key == sa.bindparam("key"),
)
_EDIT = sa.update(devices).where(devices.c.id == sa.bindparam("device"))


def find(db: Db, project_id: int, name: str) -> StoredDevice | None:
    """The device with this name, now or formerly."""
    row = db.execute(_FIND, {"project": project_id, "name": name}).first()
    return StoredDevice(*row) if row else None


def of_project(db: Db, project_id: int) -> dict[int, StoredDevice]:
    query = _SELECT.where(devices.c.project_id == project_id).order_by(devices.c.id)
    return {row.id: StoredDevice(*row) for row in db.execute(query)}


def active(db: Db, project_id: int) -> dict[int, StoredDevice]:
    return {key: device for key, device in of_project(db, project_id).items() if device.is_active}


def record_run(
    db: Db, project_id: int, name: str, description: dict[str, str], at: datetime, now: datetime
) -> int:
    """Note that a device sent a run, creating it if it is new. Returns its id."""
    known = find(db, project_id, name)
    if known:
        newest = at >= known.last_run_at
        merged = known.description | description if newest else description | known.description
        db.execute(
            _EDIT,
            {
                "device": known.id,
                "description": merged,
                "last_run_at": max(at, known.last_run_at),
                "last_contact_at": now,
            },
        )
        return known.id
    row = {"project_id": project_id, "name": name}
    device_id: int = db.execute(
        sa.insert(devices).returning(devices.c.id),
        row | {"description": description, "last_run_at": at, "last_contact_at": now},
    ).scalar_one()
    add_name(db, project_id, device_id, name)
    return device_id


def names_of(db: Db, device_id: int) -> list[str]:
    query = sa.select(device_names.c.name).filter_by(device_id=device_id)
    return sorted(db.scalars(query))


def add_name(db: Db, project_id: int, device_id: int, name: str) -> None:
    row = {"project_id": project_id, "device_id": device_id, "name": name}
    db.execute(upsert(db, device_names).on_conflict_do_nothing(), row)


def edit(db: Db, device: StoredDevice) -> None:
    db.execute(sa.update(devices).where(devices.c.id == device.id), asdict(device))


@built_once
def _add_epoch(db: Db) -> sa.Insert:
    return upsert(db, epochs).on_conflict_do_nothing()


def record_epoch(db: Db, project_id: int, key: str, environment: dict[str, str]) -> None:
    db.execute(_add_epoch(db), {"project_id": project_id, "key": key, "environment": environment})


def epoch_for(db: Db, device_id: int, facts_key: str) -> str | None:
    """The epoch that this device's earlier runs with the same facts went into."""
    epoch: str | None = db.scalar(_FIND_EPOCH, {"device": device_id, "key": facts_key})
    return epoch


def remember_epoch(db: Db, device_id: int, facts_key: str, epoch: str) -> None:
    row = {"device_id": device_id, "facts_key": facts_key, "epoch": epoch}
    db.execute(upsert(db, device_epochs).on_conflict_do_nothing(), row)


def epoch_environments(db: Db, project_id: int, keys: Iterable[str]) -> dict[str, dict[str, str]]:
    query = sa.select(epochs.c.key, epochs.c.environment).where(
        epochs.c.project_id == project_id, among(db, epochs.c.key, keys)
    )
    return {row.key: row.environment for row in db.execute(query)}
