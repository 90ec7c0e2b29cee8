"""Storing an export, in transactions that are short enough for a running server to wait for."""

import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from opwatch.errors import Invalid, OpwatchError
from opwatch.services.access import projects
from opwatch.services.admin import removal
from opwatch.services.admin import series as series_admin
from opwatch.services.export import records, seen
from opwatch.services.export.reading import Line, parse
from opwatch.services.export.records import Header, Record
from opwatch.services.history import commits
from opwatch.services.history.devices import get as get_device
from opwatch.services.incidents import status
from opwatch.services.ingest import graphs, storing, validation
from opwatch.services.ingest.identity import Identity, environment_facts
from opwatch.settings import Settings
from opwatch.store import (
    acceptances,
    backlog,
    devices,
    explanations,
    incidents,
    pruning,
    runs,
    tags,
)
from opwatch.store import commits as commit_store
from opwatch.store import projects as project_store
from opwatch.store.database import Database, Db
from opwatch.store.incidents import StoredIncident
from opwatch.store.projects import Project
from opwatch_agent.wire import CommitGraph
from opwatch_agent.wire.answers import Event
from opwatch_agent.wire.text import counted

_RUN_BYTES_PER_TRANSACTION = 2**20
# Workers keep off a new project until it is whole, or until its import has been silent so long.
# Half a history would give other incidents than the export's.
_CLAIM_SECONDS = 60


@dataclass
class Restored:
    project: str
    is_new: bool = False
    runs: int = 0
    created: int = 0
    warnings: list[str] = field(default_factory=list)


def restore(
    database: Database, lines: Iterable[bytes], name: str | None, limits: Settings
) -> Restored:
    """Store an export under its own name or another. Nobody is notified of what it holds.

    A project that exists takes only the commits and runs: its own settings, heads and triage are
    newer than the export's.
    """
    warnings: list[str] = []
    header, rest = parse(lines, warnings)
    restored = Restored(name or header.project, warnings=warnings)
    holder, project = secrets.token_hex(8), None
    try:
        validation.check_name(restored.project, limits, "project")
        for batch in _batches(rest):
            with database.write() as db:
                opened = project or _begin(db, header, restored, holder)
                created = _store(db, header, batch, restored, limits)
                backlog.renew(db, opened.id, holder, _CLAIM_SECONDS)
            project = opened
            restored.created += created
    except OpwatchError as error:
        stored = f"Stored {counted(restored.created, 'run')} first. Importing again adds the rest."
        raise type(error)(f"{error}\n  {stored}" if restored.created else str(error)) from None
    finally:
        if project:
            with database.write() as db:
                backlog.renew(db, project.id, holder, 0)
    return restored


def _batches(lines: Iterable[Line]) -> Iterator[list[Line]]:
    """Only runs count for the size, so that all that precedes them is stored together or not."""
    batch, size = [], 0
    for line in lines:
        batch.append(line)
        size += line.size if isinstance(line.record, records.RunRecord) else 0
        if size >= _RUN_BYTES_PER_TRANSACTION:
            yield batch
            batch, size = [], 0
    yield batch


def _begin(db: Db, header: Header, restored: Restored, holder: str) -> Project:
    restored.is_new = project_store.find(db, restored.project) is None
    project = projects.revise_or_create(db, restored.project)
    if not restored.is_new:
        restored.warnings.append(
            f"{project.name} exists, so it keeps its settings, policy, heads, aliases and triage"
        )
        return project
    backlog.claim(db, project.id, holder, _CLAIM_SECONDS)
    project_store.save_settings(db, project.id, header.settings)
    project_store.save_policy(db, project, header.policy)
    project_store.save_mutes(db, project.id, header.mutes)
    for branch in header.branches:
        commit_store.record_branch(db, project.id, branch)
    return project


def _store(db: Db, header: Header, batch: list[Line], restored: Restored, limits: Settings) -> int:
    """Returns how many of its runs were new."""
    project = projects.revise(db, restored.project)
    branches = {
        *header.branches,
        *(branch.name for branch in commit_store.branches_of(db, project.id)),
    }
    created = 0
    for number, _, record in batch:
        try:
            if isinstance(record, records.RunRecord):
                restored.runs += 1
                created += _store_run(db, project, record, limits, is_new=restored.is_new)
            elif isinstance(record, records.GraphRecord):
                graph = record if restored.is_new else _without_moves(db, project, record)
                graphs.store(db, project.name, graph, limits)
            elif restored.is_new:
                _apply(db, project, record)
        except OpwatchError as error:
            raise Invalid(f"line {number}: {error}") from None
    # A run that outlived its pruned branch still names it, and must not bring it back.
    revived = {branch.name for branch in commit_store.branches_of(db, project.id)} - branches
    pruning.delete_branches(db, project.id, sorted(revived - {commit_store.UNNAMED}))
    return created


def _without_moves(db: Db, project: Project, graph: CommitGraph) -> CommitGraph:
    """The part of a graph that leaves a project's own heads and tags where they are."""
    own = tags.commit_ids(db, project.id, graph.tags)
    new_tags = {name: sha for name, sha in graph.tags.items() if name not in own}
    return CommitGraph(commits=graph.commits, tags=new_tags)


def _store_run(
    db: Db, project: Project, record: records.RunRecord, limits: Settings, *, is_new: bool
) -> bool:
    upload = validation.prepare(record.run.model_copy(update={"project": project.name}), limits)
    # By its id alone, because its samples may have been pruned on one side.
    if runs.find(db, project.id, upload.public_id):
        return False
    if record.run.project == project.name:
        upload = replace(upload, digest=record.digest)
    # An export of version 1 names no epochs, because the environment alone made them.
    facts = environment_facts(record.run.environment) if record.epoch is None else record.epoch
    # In a project that exists, the run must fit in with the epochs that are there.
    kept = facts if is_new else None
    storing.store(db, upload, imported=True, received_at=record.received_at, epoch_facts=kept)
    if record.hidden:
        removal.set_hidden(db, projects.revise(db, project.name), upload.public_id, True)
    return True


def _apply(db: Db, project: Project, record: Record) -> None:
    match record:
        case records.DeviceRecord(name=name, last_run_at=at):
            device_id = devices.record_run(db, project.id, name, record.description, at, at)
            for alias in record.aliases:
                devices.add_name(db, project.id, device_id, alias)
            devices.edit(db, replace(get_device(db, project, name), retired=record.retired))
        case records.JoinRecord():
            joined, home = (
                Identity.of(side.model_dump(), project.settings)
                for side in (record.series, record.into)
            )
            device_id = get_device(db, project, record.device).id
            series_admin.add_alias(db, project, device_id, joined, home)
        case records.AcceptanceRecord():
            commit_id = _commit_id(db, project, record.commit)
            acceptances.add(db, commit_id, record.series, record.note, record.actor, record.at)
        case records.ExplanationRecord():
            fields = record.model_dump(include=set(records.PLAIN_EXPLANATION_FIELDS))
            key = explanations.add(db, project.id, watched="", announced=True, **fields)
            explanations.finish(db, key, record.explanation, record.created_at)
        case records.IncidentRecord():
            _add_incident(db, project, record)
        case records.SeenRecord():
            seen.restore(db, project, record)


def _commit_id(db: Db, project: Project, sha: str) -> int:
    return commits.resolve(db, project, [sha], "commit")[sha].id


def _add_incident(db: Db, project: Project, record: records.IncidentRecord) -> None:
    def commit_id(sha: str | None) -> int | None:
        return _commit_id(db, project, sha) if sha else None

    def add(incident: StoredIncident) -> int:
        if incidents.find(db, project.id, incident.number):
            raise Invalid(f"the export holds incident {incident.number} twice")
        return incidents.add(db, incident)

    incident = StoredIncident(
        project.id,
        record.id,
        last_good_id=commit_id(record.last_good),
        first_bad_id=_commit_id(db, project, record.first_bad),
        pinned_last_good_id=commit_id(record.pinned_last_good),
        pinned_first_bad_id=commit_id(record.pinned_first_bad),
        recovered_in_id=commit_id(record.recovered_in),
        device_ids=[get_device(db, project, name).id for name in record.devices],
        imported=True,
        **record.model_dump(include=set(records.PLAIN_INCIDENT_FIELDS)),
    )
    incident_id = add(status.resolve_state(incident))
    for number in record.merged:
        add(replace(incident, number=number, merged_into=incident_id, listed=False))
    for event in record.history:
        incidents.add_event(db, incident_id, Event(**event.model_dump()))
