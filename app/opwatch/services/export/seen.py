"""Writing and restoring the changes that each incident had when its state was last set."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from opwatch.services.export.records import SeenChangeRecord, SeenRecord, SeriesName
from opwatch.services.history import commits
from opwatch.services.history.devices import get as get_device
from opwatch.services.incidents import triage
from opwatch.services.ingest.identity import Identity
from opwatch.store import devices, incidents, seen_changes, series
from opwatch.store.commits import StoredCommit
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.seen_changes import SeenChange

_CHANGES_A_LINE = 1000


def records_of(db: Db, project: Project, known: Mapping[int, StoredCommit]) -> Iterator[SeenRecord]:
    """They follow the runs, which make the series that they name."""
    device_by_id = devices.of_project(db, project.id)
    for incident in sorted(incidents.of_project(db, project.id), key=lambda row: row.number):
        if incident.triaged_head_id is None:
            continue
        seen = seen_changes.of_incidents(db, [incident.id])
        by_id = {stored.id: stored for stored in series.by_ids(db, {row.series_id for row in seen})}
        by_device: defaultdict[int, list[SeenChangeRecord]] = defaultdict(list)
        for row in seen:
            stored = by_id[row.series_id]
            change = SeenChangeRecord(
                series=SeriesName(**stored.item.model_dump(include=set(SeriesName.model_fields))),
                kind=row.outcome,
                last_good=known[row.last_good_id].sha if row.last_good_id else None,
                first_bad=known[row.first_bad_id].sha,
                before=row.before,
                after=row.after,
            )
            by_device[stored.device_id].append(change)
        for device_id, changes in by_device.items():
            for first in range(0, len(changes), _CHANGES_A_LINE):
                yield SeenRecord(
                    incident=incident.number,
                    head=known[incident.triaged_head_id].sha,
                    device=device_by_id[device_id].name,
                    changes=changes[first : first + _CHANGES_A_LINE],
                )


def restore(db: Db, project: Project, record: SeenRecord) -> None:
    incident = triage.get(db, project, record.incident)
    ends = {end for change in record.changes for end in (change.last_good, change.first_bad) if end}
    known = commits.resolve(db, project, sorted({record.head, *ends}), "commit")
    keys = [
        Identity.of(change.series.model_dump(), project.settings).key for change in record.changes
    ]
    stored = series.by_keys(db, get_device(db, project, record.device).id, keys)
    seen = [
        SeenChange(
            incident.id,
            stored[key].id,
            change.kind,
            known[change.last_good].id if change.last_good else None,
            known[change.first_bad].id,
            change.before,
            change.after,
        )
        for key, change in zip(keys, record.changes, strict=True)
        if key in stored
    ]
    seen_changes.add(db, seen)
    incidents.save(db, [replace(incident, triaged_head_id=known[record.head].id)])
