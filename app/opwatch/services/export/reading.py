"""Reading an export back, a line at a time."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from pydantic import ValidationError

from opwatch.errors import Invalid
from opwatch.services import commits, ingest, projects, uploads
from opwatch.services.admin import devices as device_admin
from opwatch.services.admin import removal
from opwatch.services.admin import series as series_admin
from opwatch.services.devices import get as get_device
from opwatch.services.export import records
from opwatch.services.export.records import Header, Record
from opwatch.services.identity import Identity
from opwatch.settings import Settings
from opwatch.store import acceptances, devices, incidents, runs, series
from opwatch.store import commits as commit_store
from opwatch.store import projects as project_store
from opwatch.store.database import Db
from opwatch.store.incidents import StoredIncident
from opwatch.store.projects import Project
from opwatch_agent.wire import CommitGraph, Run
from opwatch_agent.wire.answers import Event

_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"opwatch_export"\s*:')


@dataclass
class Restored:
    project: str
    runs: int = 0
    created: int = 0
    warnings: list[str] = field(default_factory=list)


def is_export(start: bytes) -> bool:
    return _START.match(start) is not None


def runs_in(lines: Iterable[bytes], warnings: list[str]) -> Iterator[Run]:
    _, rest = _parse(lines, warnings)
    return (record.run for record in rest if isinstance(record, records.RunRecord))


def restore(db: Db, lines: Iterable[bytes], name: str | None, limits: Settings) -> Restored:
    """Store an export under its own name or another. Nobody is notified of what it holds.

    A project that exists takes only the commits and runs: its own settings, heads and triage are
    newer than the export's.
    """
    warnings: list[str] = []
    header, rest = _parse(lines, warnings)
    restored = Restored(name or header.project, warnings=warnings)
    is_new = project_store.find(db, restored.project) is None
    project = projects.revise_or_create(db, restored.project)
    if is_new:
        project_store.save_settings(db, project.id, header.settings)
        for branch in header.branches:
            commit_store.record_branch(db, project.id, branch)
        project = projects.revise(db, project.name)
    else:
        warnings.append(f"{project.name} exists, so it keeps its settings, heads and triage")
    for record in rest:
        if isinstance(record, records.GraphRecord):
            graph = CommitGraph(commits=record.commits, branches=record.branches if is_new else {})
            commits.record_graph(db, project.name, graph, limits)
        elif isinstance(record, records.RunRecord):
            restored.runs += 1
            restored.created += _store_run(db, project, record, limits)
        elif is_new:
            _apply(db, project, record)
    return restored


def _parse(lines: Iterable[bytes], warnings: list[str]) -> tuple[Header, Iterator[Record]]:
    numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    number, first = next(numbered, (1, b""))
    first = first.removeprefix(codecs.BOM_UTF8)
    try:
        version = json.loads(first)["opwatch_export"]
        if version != records.VERSION:
            raise Invalid(f"this is an export of version {version}: upgrade opwatch to read it")
        header = Header.model_validate_json(first)
    except (ValueError, KeyError, TypeError):
        raise Invalid(f"line {number} is not a whole header of an export") from None
    return header, _records(numbered, warnings)


def _records(numbered: Iterator[tuple[int, bytes]], warnings: list[str]) -> Iterator[Record]:
    for number, line in numbered:
        try:
            record = records.RECORD.validate_json(line)
        except ValidationError as error:
            first = error.errors()[0]
            if first["type"] == "json_invalid" and next(numbered, None) is None:
                break
            where = ".".join(map(str, first["loc"]))
            raise Invalid(f"line {number}: {where}: {first['msg']}") from None
        if isinstance(record, records.EndRecord):
            if extra := next(numbered, None):
                warnings.append(f"line {extra[0]} and on follow the export's end, and are left out")
            return
        yield record
    warnings.append("the export is cut off: what is whole was read, and the rest is missing")


def _store_run(db: Db, project: Project, record: records.RunRecord, limits: Settings) -> bool:
    upload = uploads.prepare(record.run.model_copy(update={"project": project.name}), limits)
    # By its id alone, because its samples may have been pruned on one side.
    if earlier := runs.find(db, upload.public_id):
        if earlier.project_id != project.id:
            raise Invalid(f"the run {upload.public_id!r} is in another project of this database")
        return False
    ingest.store(db, upload, imported=True, received_at=record.received_at)
    if record.hidden:
        removal.set_hidden(db, projects.revise(db, project.name), upload.public_id, True)
    return True


def _apply(db: Db, project: Project, record: Record) -> None:
    match record:
        case records.DeviceRecord(name=name, last_run_at=at):
            device_id = devices.record_run(db, project.id, name, {}, at, at)
            for alias in record.aliases:
                devices.add_name(db, project.id, device_id, alias)
            device_admin.set_retired(db, project, name, record.retired)
        case records.JoinRecord():
            _join(db, project, record)
        case records.AcceptanceRecord():
            commit_id = _commit_id(db, project, record.commit)
            acceptances.add(db, commit_id, record.series, record.note, record.actor, record.at)
        case records.IncidentRecord():
            _add_incident(db, project, record)


def _commit_id(db: Db, project: Project, sha: str) -> int:
    return commits.resolve(db, project, [sha], "commit")[sha].id


def _join(db: Db, project: Project, record: records.JoinRecord) -> None:
    device = get_device(db, project, record.device)
    keys = [
        Identity.of(it.model_dump(), project.settings).key for it in (record.series, record.into)
    ]
    known = series.by_keys(db, device.id, keys)
    if len({row.id for row in known.values()}) == 2:
        series_admin.join(db, project, known[keys[0]].id, known[keys[1]].id).apply()


def _add_incident(db: Db, project: Project, record: records.IncidentRecord) -> None:
    def commit_id(sha: str | None) -> int | None:
        return _commit_id(db, project, sha) if sha else None

    if incidents.find(db, project.id, record.id):
        raise Invalid(f"the export holds incident {record.id} twice")
    same = {"kind", "cause", "state", "triaged_cause", "triaged_state", "kept", "opened_at"}
    incident = StoredIncident(
        project.id,
        record.id,
        last_good_id=commit_id(record.last_good),
        first_bad_id=_commit_id(db, project, record.first_bad),
        pinned_last_good_id=commit_id(record.pinned_last_good),
        pinned_first_bad_id=commit_id(record.pinned_first_bad),
        device_ids=[get_device(db, project, name).id for name in record.devices],
        imported=True,
        **record.model_dump(include=same),
    )
    incident_id = incidents.add(db, incident)
    for event in record.history:
        incidents.add_event(db, incident_id, Event(**event.model_dump()))
