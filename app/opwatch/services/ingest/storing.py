"""Storing a run, in a number of statements that does not depend on its size."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from opwatch.errors import Conflict, Invalid
from opwatch.services import history
from opwatch.services.access import projects
from opwatch.services.history import commits
from opwatch.services.ingest import epochs, splits
from opwatch.services.ingest.identity import Identity, keys_of
from opwatch.services.ingest.validation import Upload
from opwatch.store import backlog, devices, results, runs, series
from opwatch.store import commits as commit_store
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch_agent.wire import Better, Run


def store(
    db: Db,
    upload: Upload,
    *,
    imported: bool = False,
    received_at: datetime | None = None,
    epoch_facts: Mapping[str, str] | None = None,
) -> bool:
    """Store a run, and return whether it was new. Imported history notifies nobody.

    With `epoch_facts`, the run goes into that epoch, as it did when it was first stored.
    """
    run, document = upload.run, upload.document
    documents = document["results"]
    project = projects.revise_or_create(db, run.project)
    if earlier := runs.find(db, project.id, upload.public_id):
        if earlier.digest != upload.digest:
            raise Conflict(f"a run with the id {upload.public_id!r} has other content", "id")
        return False

    received_at = received_at or datetime.now(UTC)
    started_at = run.started_at or received_at
    description = _description(db, project, run)
    device_id = devices.record_run(
        db, project.id, run.device.name, description, started_at, received_at
    )
    commit_id = commits.record_for_run(db, project, run.commit)
    branch = run.branch or commit_store.UNNAMED
    if not run.commit.dirty:
        commit_store.record_branch(db, project.id, branch)
    series_ids, started = _resolve_series(db, project, device_id, documents)
    if epoch_facts is None:
        epoch = epochs.assign(db, project.id, device_id, run, series_ids)
    else:
        epoch = epochs.record(db, project.id, epoch_facts)

    statuses = [result.status for result in run.results]
    header = {
        "public_id": upload.public_id,
        "digest": upload.digest,
        "project_id": project.id,
        "device_id": device_id,
        "commit_id": commit_id,
        "branch": branch,
        "epoch": epoch,
        "variants": sorted({result.variant for result in run.results if not result.control}),
        "build_hash": run.build and run.build.hash,
        "bench": run.bench,
        "job": None if run.job is None else str(run.job),
        "result_count": len(documents),
        "ok_count": sum(result.status == "ok" and not result.control for result in run.results),
        "has_control": any(result.status == "ok" and result.control for result in run.results),
        "dirty": run.commit.dirty,
        "imported": imported,
        "started_at": started_at,
        "received_at": received_at,
    }
    run_id = runs.add(db, header, document, series_ids)
    values = [result.get("value") for result in documents]
    results.add(db, run_id, series_ids, values, upload.spreads, upload.sample_counts, statuses)
    if started:
        splits.record(db, project.id, device_id, run_id, started)
    backlog.enqueue_new_run(db, project, series_ids, run_id)
    return True


def _description(db: Db, project: Project, run: Run) -> dict[str, str]:
    """What a run says of its device. A branch that met other hardware does not redescribe it."""
    known = run.branch and run.device.model and devices.find(db, project.id, run.device.name)
    is_other_model = known and known.description.get("model") not in (None, run.device.model)
    if is_other_model and run.branch not in history.of(db, project).trunk_names:
        return {}
    return run.device.model_dump(exclude={"name"}, exclude_none=True)


def _resolve_series(
    db: Db, project: Project, device_id: int, documents: Sequence[Mapping[str, Any]]
) -> tuple[list[int], list[int]]:
    """The id of each result's series, and the ids of those that are new and so were created."""
    keys = keys_of(documents, project.settings)
    known = series.by_keys(db, device_id, keys)
    unknown = (result for key, result in zip(keys, documents, strict=True) if key not in known)
    if new := list(dict.fromkeys(Identity.of(result, project.settings) for result in unknown)):
        create_series(db, project, device_id, new)
        known = series.by_keys(db, device_id, keys)

    first_use: dict[int, int] = {}
    learnt: dict[int, tuple[str, Better | None, bool]] = {}
    for index, (key, result) in enumerate(zip(keys, documents, strict=True)):
        _, series_id, unit, better, control = known[key]
        if first_use.setdefault(series_id, index) != index:
            raise Invalid(
                f"{result['name']!r} is the same series as results.{first_use[series_id]}: "
                "send its repeats as `samples`, or tell the two apart with `params`",
                f"results.{index}",
            )
        facts = (
            _agree(unit, result, "unit", index) or "",
            _agree(better, result, "better", index),
            control or result.get("control", False),
        )
        if facts != (unit, better, control):
            learnt[series_id] = facts
    series.describe(db, learnt)
    return list(first_use), [known[identity.key].id for identity in new]


def _agree(stored: Any, result: Mapping[str, Any], field: str, index: int) -> Any:
    """A series' unit or direction, which its first result to give one fixes."""
    sent = result.get(field) if "metric" in result else None
    if stored and sent and sent != stored:
        raise Invalid(
            f"{sent!r} does not fit the series of {result['name']!r}, which has {stored!r}: "
            "give the result another `metric` or `version` to start a new series",
            f"results.{index}.{field}",
        )
    return stored or sent


def create_series(db: Db, project: Project, device_id: int, new: Sequence[Identity]) -> None:
    wanted = {identity.case_key: identity.case_columns() for identity in new}
    case_ids = series.ensure_cases(db, project.id, wanted)
    rows = [
        {
            "project_id": project.id,
            "case_id": case_ids[identity.case_key],
            "shown_case_id": case_ids[identity.case_key],
            "device_id": device_id,
            "key": identity.key,
            "family": identity.family,
            "backend": identity.backend,
            "variant": identity.variant,
            "unit": "",
            "control": False,
        }
        for identity in new
    ]
    series.add(db, rows)
    series.line_up_failures(db, project.id, {identity.name for identity in new})
