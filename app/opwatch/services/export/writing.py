"""Streaming a project out, from one snapshot."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping

from opwatch.services.export import records
from opwatch.store import acceptances, commits, devices, incidents, joining, runs
from opwatch.store.commits import Branch, StoredCommit
from opwatch.store.database import Db, Row
from opwatch.store.devices import StoredDevice
from opwatch.store.projects import Project
from opwatch_agent.wire import Commit, Run
from opwatch_agent.wire.fields import Document

_COMMITS_A_LINE = 1000
_RUNS_AT_ONCE = 20


def lines_of(db: Db, project: Project) -> Iterator[bytes]:
    for record in _records(db, project):
        fields = record.model_dump(mode="json", exclude_defaults=True)
        kind = {"type": record.type} if hasattr(record, "type") else {}
        yield json.dumps(kind | fields, separators=(",", ":")).encode() + b"\n"


def _records(db: Db, project: Project) -> Iterator[Document]:
    branches = commits.branches_of(db, project.id)
    known = commits.of_project(db, project.id)
    its_devices = devices.of_project(db, project.id)
    yield records.Header(
        opwatch_export=records.VERSION,
        project=project.name,
        settings=project.settings,
        branches=[branch.name for branch in branches],
    )
    yield from _graph(known, branches)
    for device in its_devices.values():
        aliases = [name for name in devices.names_of(db, device.id) if name != device.name]
        yield records.DeviceRecord(
            name=device.name,
            aliases=aliases,
            retired=device.retired,
            last_run_at=device.last_run_at,
        )
    yield from _runs(db, project)
    for device in its_devices.values():
        yield from _joins(db, device)
    for sha, pattern, note, actor, at in acceptances.of_project(db, project.id):
        yield records.AcceptanceRecord(commit=sha, series=pattern, note=note, actor=actor, at=at)
    yield from _incidents(db, project, known, its_devices)
    yield records.EndRecord()


def _graph(known: Mapping[int, StoredCommit], branches: list[Branch]) -> Iterator[Document]:
    """Each head follows just the commits that were known when it was set, as it did then."""
    heads: defaultdict[int, dict[str, str]] = defaultdict(dict)
    for branch in branches:
        if branch.head_id:
            heads[branch.known_through][branch.name] = known[branch.head_id].sha
    batch: list[Commit] = []
    for key in sorted({*known, *heads}):
        if commit := known.get(key):
            parents = (
                None if commit.parents is None else [known[each].sha for each in commit.parents]
            )
            batch.append(
                Commit(
                    sha=commit.sha,
                    parents=parents,
                    committed_at=commit.committed_at,
                    subject=commit.subject,
                    author=commit.author,
                )
            )
        if key in heads or len(batch) == _COMMITS_A_LINE:
            yield records.GraphRecord(commits=batch, branches=heads.get(key, {}))
            batch = []
    if batch:
        yield records.GraphRecord(commits=batch)


def _runs(db: Db, project: Project) -> Iterator[Document]:
    after = 0
    while batch := runs.oldest(db, project.id, after=after, limit=_RUNS_AT_ONCE):
        documents = runs.documents(db, batch)
        for run in batch:
            document = Run.model_validate(documents[run.id][0])
            yield records.RunRecord(received_at=run.received_at, hidden=run.hidden, run=document)
        after = batch[-1].id


def _joins(db: Db, device: StoredDevice) -> Iterator[Document]:
    def name(row: Row) -> records.SeriesName:
        return records.SeriesName(
            **{key: getattr(row, key) for key in records.SeriesName.model_fields}
        )

    rows = {row.id: row for row in joining.of_device(db, device.id)}
    for row in rows.values():
        if row.joined_to:
            yield records.JoinRecord(
                device=device.name, series=name(row), into=name(rows[row.joined_to])
            )


def _incidents(
    db: Db,
    project: Project,
    known: Mapping[int, StoredCommit],
    its_devices: Mapping[int, StoredDevice],
) -> Iterator[Document]:
    def sha(commit_id: int | None) -> str | None:
        return known[commit_id].sha if commit_id else None

    listed = incidents.listed(db, project.id, incidents.IncidentFilter())
    events = incidents.events(db, [each.id for each in listed])
    for each in reversed(listed):
        yield records.IncidentRecord(
            id=each.number,
            kind=each.kind,
            cause=each.cause,
            state=each.state,
            triaged_cause=each.triaged_cause,
            triaged_state=each.triaged_state,
            kept=each.kept,
            last_good=sha(each.last_good_id),
            first_bad=known[each.first_bad_id].sha,
            pinned_last_good=sha(each.pinned_last_good_id),
            pinned_first_bad=sha(each.pinned_first_bad_id),
            devices=[its_devices[key].name for key in each.device_ids],
            opened_at=each.opened_at,
            history=[records.EventRecord(**event.model_dump()) for event in events[each.id]],
        )
