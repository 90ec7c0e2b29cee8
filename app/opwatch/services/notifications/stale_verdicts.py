"""Finding the verdicts on GitHub that may no longer be true.

A verdict depends on the runs at its commit and at the ancestors of its merge base, and on the
project's rules, devices and joined series. So a run at the default branch's tip leaves older
branches alone.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from opwatch.errors import OpwatchError
from opwatch.services import history
from opwatch.services.compare import comparisons
from opwatch.services.notifications import github
from opwatch.services.notifications.messages import VerdictUpdate
from opwatch.store import commits, devices, joining, posted_verdicts
from opwatch.store.database import Db
from opwatch.store.posted_verdicts import PostedVerdict
from opwatch.store.projects import Project

# The server is not told when a pull request closes, so it stops following one that is this idle.
_FOLLOWED = timedelta(days=30)


def rechecks(
    db: Db,
    project: Project,
    destination_id: int,
    due: Sequence[VerdictUpdate],
    awaited: tuple[str, ...],
    now: datetime,
) -> list[VerdictUpdate]:
    """Follow the commits of `due` from now on, and give updates for the others that are stale.

    `awaited` are the hashes of open requests, whose ends will bring their verdicts.
    """
    posted = posted_verdicts.of_destination(db, destination_id)
    if not (posted or due):
        return []
    known, rules = history.of(db, project), _rules(db, project)
    since = min((verdict.revision for verdict in posted.values()), default=project.revision)
    changed = {row.id for row in commits.changed_since(db, project.id, since)}
    positions = known.trunk.positions
    first_changed = min((positions[key] for key in changed if key in positions), default=None)

    fresh = {}
    for update in due:
        if commit_id := _find(db, project, update.commit):
            sha = known.graph[commit_id].sha
            branch = update.branch or (posted[sha].branch if sha in posted else None)
            fresh[sha] = PostedVerdict(sha, branch, update.fault, project.revision, "", now)

    checked, stale = {}, []
    for sha, verdict in (posted | fresh).items():
        commit_id = _find(db, project, sha)
        if commit_id is None or now - verdict.active_at > _FOLLOWED:
            continue
        fork = comparisons.fork_of(db, project, None, commit_id)
        inputs = f"{fork.sha} {rules}"
        has_new_runs = commit_id in changed or (
            first_changed is not None and first_changed <= fork.position
        )
        if sha not in fresh and (has_new_runs or inputs != verdict.inputs):
            if github.is_superseded(db, project, commit_id, verdict.branch or ""):
                continue
            if not sha.startswith(awaited):
                stale.append(verdict)
        checked[sha] = replace(verdict, revision=project.revision, inputs=inputs)
    posted_verdicts.save(db, destination_id, checked.values())
    posted_verdicts.forget(db, destination_id, posted.keys() - checked.keys())
    return [
        VerdictUpdate(commit=old.sha, branch=old.branch, fault=old.fault, only_if_changed=True)
        for old in stale
    ]


def _rules(db: Db, project: Project) -> str:
    """A hash of all that a verdict depends on, other than commits and their runs."""
    fleet = [
        (key, item.name, item.is_active) for key, item in devices.of_project(db, project.id).items()
    ]
    settings, joins = project.settings.model_dump_json(), joining.joins(db, project.id)
    facts = project.policy_json, project.mutes_json, settings, project.generation, fleet, joins
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _find(db: Db, project: Project, sha: str) -> int | None:
    # A prefix that has become ambiguous must not stop the project's other notifications.
    with suppress(OpwatchError):
        return history.find_commit(db, project, sha, "commit")
    return None
