"""Hiding runs, pruning what is old, and deleting projects."""

from datetime import UTC, datetime, timedelta

from opwatch.errors import Invalid, NotFound
from opwatch.services import history
from opwatch.services.admin.plan import Plan
from opwatch.store import backlog, commits, pruning, runs
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.runs import StoredRun
from opwatch_agent.wire import units
from opwatch_agent.wire.text import counted
from opwatch_agent.wire.wording import listing

# As many days as a date can safely go back.
MOST_DAYS = 36_500


def set_hidden(db: Db, project: Project, run_id: str, hidden: bool) -> None:
    """A hidden run is kept, and can be opened, but makes no points."""
    run = runs.find(db, project.id, run_id)
    if run is None:
        raise NotFound(f"{project.name} has no run {run_id!r}")
    runs.set_hidden(db, run.id, hidden)
    commits.touch(db, project, [run.commit_id])
    backlog.enqueue(db, project, runs.series_ids(db, [run])[run.layout_id])


def prune(db: Db, project: Project, samples_days: int | None, branches_days: int | None) -> Plan:
    """Drop samples older than so many days, and branches that have had no run for so many.

    Every point of the default branch, and of the branches that stay, is kept.
    """
    if samples_days is None and branches_days is None:
        raise Invalid("say what to prune, with `samples_days` or `branches_days`")
    now = datetime.now(UTC)
    samples_before = None if samples_days is None else now - timedelta(samples_days)
    dead, to_delete = _dead_branches(db, project, branches_days)

    def apply() -> None:
        pruning.delete_runs(db, to_delete)
        pruning.delete_branches(db, project.id, dead)
        commits.touch(db, project, {run.commit_id for run in to_delete})
        if samples_before:
            pruning.delete_samples(db, project.id, samples_before)

    effects = []
    count, size = pruning.old_samples(db, project.id, samples_before) if samples_before else (0, 0)
    if count:
        effects.append(
            f"Delete the samples of {counted(count, 'run')} of {project.name} "
            f"({units.show(size, 'B')}). Their values and spreads stay."
        )
    if dead:
        effects.append(
            f"Delete {listing(dead, 'branch name', most=10)} from {project.name}, with "
            f"{counted(len(to_delete), 'run')} on no other branch."
        )
    return Plan(effects, apply)


def delete_project(db: Db, project: Project) -> Plan:
    run_count, result_count = pruning.size_of(db, project.id)
    effect = (
        f"Delete {project.name} with its {counted(run_count, 'run')}, "
        f"{counted(result_count, 'result')} and all its incidents, and revoke the tokens that are "
        "limited to it."
    )
    return Plan([effect], lambda: pruning.delete_project(db, project.id, project.name))


def _dead_branches(db: Db, project: Project, days: int | None) -> tuple[list[str], list[StoredRun]]:
    """Their names, and those of their runs that are on no branch that stays."""
    if days is None:
        return [], []
    since = datetime.now(UTC) - timedelta(days)
    known = history.of(db, project)
    others = known.branches.keys() - known.trunk_names
    dead = pruning.quiet_branches(db, project.id, since) & others
    held = known.commits_held_by(others - dead)
    to_delete = [run for run in runs.of_branches(db, project.id, dead) if run.commit_id not in held]
    return sorted(dead), to_delete
