"""Streaming a project out, from one snapshot."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from opwatch.services.export import records, seen
from opwatch.services.ingest.identity import Identity
from opwatch.services.policy import rules
from opwatch.store import (
    acceptances,
    commits,
    devices,
    explanations,
    incidents,
    joining,
    pruning,
    runs,
    tags,
)
from opwatch.store.commits import Branch, StoredCommit
from opwatch.store.database import Db, Row
from opwatch.store.devices import StoredDevice
from opwatch.store.projects import Project
from opwatch.store.runs import StoredRun
from opwatch_agent.wire import Commit, Run
from opwatch_agent.wire.fields import Document

_COMMITS_A_LINE = 1000
_RUNS_AT_ONCE = 200
_RESULTS_AT_ONCE = 4000


def lines_of(db: Db, project: Project) -> Iterator[bytes]:
    for record in _records(db, project):
        fields = record.model_dump(mode="json", exclude_defaults=True)
        kind = {"type": record.type} if hasattr(record, "type") else {}
        yield json.dumps(kind | fields, separators=(",", ":")).encode() + b"\n"


def _records(db: Db, project: Project) -> Iterator[Document]:
    """The runs come late, so that an export that is cut off among them lacks little else."""
    branches = commits.branches_of(db, project.id)
    known = commits.of_project(db, project.id)
    device_by_id = devices.of_project(db, project.id)
    yield records.Header(
        opwatch_export=records.VERSION,
        project=project.name,
        settings=project.settings,
        policy=rules.of(project).policy,
        mutes=list(rules.of(project).mutes),
        branches=[branch.name for branch in branches],
    )
    yield from _graph(known, branches)
    if tagged := tags.commit_ids(db, project.id):
        yield records.GraphRecord(tags={name: known[key].sha for name, key in tagged.items()})
    series: dict[int, Row] = {}
    for device in device_by_id.values():
        yield records.DeviceRecord(
            name=device.name,
            aliases=[name for name in devices.names_of(db, device.id) if name != device.name],
            description=device.description,
            retired=device.retired,
            last_run_at=device.last_run_at,
        )
        rows = joining.of_device(db, device.id)
        series |= {row.id: row for row in rows}
        for row in rows:
            if row.joined_to:
                into = _name(series[row.joined_to])
                yield records.JoinRecord(device=device.name, series=_name(row), into=into)
    for sha, pattern, note, actor, at in acceptances.of_project(db, project.id):
        yield records.AcceptanceRecord(commit=sha, series=pattern, note=note, actor=actor, at=at)
    yield from _incidents(db, project, known, device_by_id)
    for stored in explanations.done(db, project.id):
        yield records.ExplanationRecord(
            explanation=explanations.document(db, stored.id),
            **{name: getattr(stored, name) for name in records.PLAIN_EXPLANATION_FIELDS},
        )
    yield from _runs(db, project, known, series)
    yield from seen.records_of(db, project, known)
    yield records.EndRecord()


def _graph(known: Mapping[int, StoredCommit], branches: list[Branch]) -> Iterator[Document]:
    """Each head follows just the commits that were known when it was set, as it did then."""
    heads: defaultdict[int, dict[str, str]] = defaultdict(dict)
    for branch in branches:
        if branch.head_id:
            heads[branch.known_through][branch.name] = known[branch.head_id].sha
    # Naming a parent makes it known, so a commit is described once its last parent is.
    described: defaultdict[int, list[StoredCommit]] = defaultdict(list)
    for commit in known.values():
        described[max([commit.id, *(commit.parents or ())])].append(commit)
    batch: list[Commit] = []
    for key in sorted({*known, *heads}):
        if key in known and known[key] not in described[key]:
            batch.append(Commit(sha=known[key].sha))
        batch += [
            Commit(
                sha=commit.sha,
                parents=commit.parents and [known[parent].sha for parent in commit.parents],
                committed_at=commit.committed_at,
                subject=commit.subject,
                author=commit.author,
            )
            for commit in described[key]
        ]
        if key in heads or len(batch) >= _COMMITS_A_LINE:
            yield records.GraphRecord(commits=batch, branches=heads.get(key, {}))
            batch = []
    if batch:
        yield records.GraphRecord(commits=batch)


def _name(row: Row) -> records.SeriesName:
    return records.SeriesName(**{key: getattr(row, key) for key in records.SeriesName.model_fields})


def _runs(
    db: Db, project: Project, known: Mapping[int, StoredCommit], series: Mapping[int, Row]
) -> Iterator[Document]:
    """Each run as it was sent, unless it would now be stored in another way than it is."""
    homes = {(row.device_id, row.key): row.joined_to or row.id for row in series.values()}
    stems = Counter(commit.stem for commit in known.values())
    for batch in _batches(db, project):
        documents = runs.documents(db, batch)
        spreads = pruning.spreads_of_pruned(db, batch)
        epochs = devices.epoch_environments(db, project.id, {run.epoch for run in batch})
        for run in batch:
            document, series_ids = documents[run.id]
            # Its short hash may have become ambiguous, or the tag that it named may have moved.
            commit, label = known[run.commit_id], document["commit"]["sha"].strip().lower()
            if stems[commit.stem] > 1 or not commit.sha.lower().startswith(label):
                document["commit"]["sha"] = commit.sha
            for result, series_id in zip(document["results"], series_ids, strict=True):
                key = Identity.of(result, project.settings).key
                # It was filed under a rule for params, or a join, that no longer holds.
                if homes.get((run.device_id, key)) != series_id:
                    result |= _name(series[series_id]).model_dump()
                if summary := spreads.get((run.id, series_id)):
                    _summarise(result, *summary)
            yield records.RunRecord(
                digest=run.digest,
                received_at=run.received_at,
                hidden=run.hidden,
                epoch=epochs[run.epoch],
                run=Run.model_validate(document),
            )


def _batches(db: Db, project: Project) -> Iterator[list[StoredRun]]:
    after = 0
    while batch := runs.oldest(db, project.id, after=after, limit=_RUNS_AT_ONCE):
        size = max(1, _RESULTS_AT_ONCE // max(run.result_count for run in batch))
        yield from (batch[first : first + size] for first in range(0, len(batch), size))
        after = batch[-1].id


def _summarise(result: dict[str, Any], spread: float | None, sample_count: int) -> None:
    """Say what pruned samples said about noise."""
    if spread is not None:
        result["deviation"] = spread * abs(result["value"])
    if sample_count > 1:
        result["repetitions"] = sample_count


def _incidents(
    db: Db,
    project: Project,
    known: Mapping[int, StoredCommit],
    device_by_id: Mapping[int, StoredDevice],
) -> Iterator[Document]:
    def sha(commit_id: int | None) -> str | None:
        return known[commit_id].sha if commit_id and commit_id in known else None

    # Those that left the lists too, so that their ids are never given to others.
    every = sorted(incidents.of_project(db, project.id), key=lambda incident: incident.number)
    events = incidents.events(db, [incident.id for incident in every])
    merged = joining.merged_incidents(db, project.id)
    for incident in every:
        yield records.IncidentRecord(
            id=incident.number,
            merged=merged[incident.id],
            last_good=sha(incident.last_good_id),
            first_bad=known[incident.first_bad_id].sha,
            pinned_last_good=sha(incident.pinned_last_good_id),
            pinned_first_bad=sha(incident.pinned_first_bad_id),
            recovered_in=sha(incident.recovered_in_id),
            devices=[device_by_id[key].name for key in incident.device_ids],
            history=[records.EventRecord(**event.model_dump()) for event in events[incident.id]],
            **{name: getattr(incident, name) for name in records.PLAIN_INCIDENT_FIELDS},
        )
