"""Reading runs back."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from opwatch.errors import NotFound
from opwatch.services.access import actors, projects
from opwatch.services.access.actors import Actor
from opwatch.services.history import branches
from opwatch.services.history.devices import get as get_device
from opwatch.store import changes, commits, devices, results, runs, series
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.runs import StoredRun
from opwatch_agent.wire import Run
from opwatch_agent.wire.answers import Answer, Page
from opwatch_agent.wire.jobs import BENCH_SUITE

# A run is unusual if at least this many of its series, and this share, jump and then return.
UNUSUAL_SERIES = 3
UNUSUAL_SHARE = 0.2

# Where a run broke down before it could measure anything.
Stage = Literal["build", "bench"]


class RunSummary(Answer):
    id: str
    commit: str
    branch: str | None
    device: str
    epoch: str
    bench: str | None
    results: int
    started_at: datetime
    dirty: bool
    hidden: bool
    unusual: bool
    """Many of its series jumped and then returned together."""
    broken: Stage | None
    """Its build or its bench failed as a whole, so it measured nothing."""
    wrong: int
    failed: int
    """How many of its results failed. A broken build or bench is one."""


def get(db: Db, public_id: str, project_name: str | None, reader: Actor | None) -> StoredRun:
    """The run of that project, or else of the first that the reader may see to use the id."""
    owners = runs.owners(db, [public_id]).get(public_id, [])
    names = [name for name in owners if project_name in (None, name)]
    if not names:
        raise NotFound(f"there is no run {public_id!r}")
    name = next((name for name in names if not reader or reader.may("read", name)), names[0])
    if reader:
        actors.require(reader, "read", name)
    run = runs.find(db, projects.get(db, name).id, public_id)
    assert run
    return run


def document(db: Db, run: StoredRun) -> Run:
    """The run as it was sent, in base units and with its defaults filled in."""
    return Run.model_validate(runs.documents(db, [run])[run.id][0])


def page(
    db: Db, project: Project, commit: str | None, device: str | None, limit: int, before: int | None
) -> Page[RunSummary]:
    """The last to arrive first."""
    device_id = get_device(db, project, device).id if device else None
    if commit:
        at = [branches.get_commit(db, project, commit, "commit")]
        every = runs.at_commits(db, at, [device_id] if device_id else None, counted_only=False)
        listed = [run for run in reversed(every) if before is None or run.id < before]
    else:
        listed = runs.newest(db, project.id, device_id=device_id, before=before, limit=limit + 1)
    cursor = str(listed[limit - 1].id) if len(listed) > limit else None
    return Page(items=summaries(db, project, listed[:limit]), next=cursor)


def summaries(db: Db, project: Project, listed: Sequence[StoredRun]) -> list[RunSummary]:
    shas = commits.by_ids(db, {run.commit_id for run in listed})
    names = devices.of_project(db, project.id)
    odd, stages = unusual(db, listed), broken_stages(db, project, listed)
    faults = results.count_faults(db, [run.id for run in listed if run.ok_count < run.result_count])
    return [
        RunSummary(
            id=run.public_id,
            commit=shas[run.commit_id].sha,
            branch=run.branch or None,
            device=names[run.device_id].name,
            epoch=run.epoch,
            bench=run.bench,
            results=run.result_count,
            started_at=run.started_at,
            dirty=run.dirty,
            hidden=run.hidden,
            unusual=run.id in odd,
            broken=stages.get(run.id),
            wrong=faults[run.id, "wrong"],
            failed=faults[run.id, "failed"],
        )
        for run in listed
    ]


def broken_stages(db: Db, project: Project, listed: Sequence[StoredRun]) -> dict[int, Stage]:
    """By id, those of these runs whose build or whose bench failed, and which of the two."""
    flawed = [run for run in listed if run.ok_count < run.result_count]
    if not flawed:
        return {}
    stages: dict[int, Stage] = {
        stored.id: "bench" if stored.item.suite == BENCH_SUITE else "build"
        for stored in series.builds_of(db, project.id)
    }
    return {
        row.run_id: stages[row.series_id]
        for row in results.of_runs(db, [(stages, [run.id for run in flawed])])
        if results.STATUSES[row.status] == "failed"
    }


def unusual(db: Db, listed: Sequence[StoredRun]) -> set[int]:
    """The ids of those of these runs that are unusual."""
    jumps = changes.excursions_at(db, {run.commit_id for run in listed})
    if len(jumps) < UNUSUAL_SERIES:
        return set()
    layouts = runs.series_ids(db, listed)
    return {
        run.id
        for run in listed
        if not (run.dirty or run.hidden)
        and sum((series_id, run.commit_id) in jumps for series_id in layouts[run.layout_id])
        >= max(UNUSUAL_SERIES, UNUSUAL_SHARE * run.result_count)
    }
