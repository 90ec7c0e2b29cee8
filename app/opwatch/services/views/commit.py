"""One commit: what it is, what measured it, and what it is suspected of."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from datetime import datetime

from opwatch.analysis.changes.ranges import suspects
from opwatch.services import history
from opwatch.services.history import runs
from opwatch.services.history.runs import RunSummary
from opwatch.services.views import headlines
from opwatch.services.views.headlines import Headline
from opwatch.store import commits, incidents, tags
from opwatch.store import runs as run_store
from opwatch.store.database import Db
from opwatch.store.incidents import IncidentFilter
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Answer


class Commit(Answer):
    sha: str
    subject: str | None
    author: str | None
    at: datetime | None
    """When it was made, or else first measured."""
    measured: bool


class CommitView(Answer):
    commit: Commit
    parents: list[str] | None
    branches: list[str]
    tags: list[str]
    previous: str | None
    """The measured commit before it in its history."""
    next: str | None
    incidents: list[Headline]
    """Those whose range holds it."""
    runs: list[RunSummary]


def described(db: Db, project: Project, ids: Iterable[int]) -> dict[int, Commit]:
    known = history.of(db, project)
    return {
        key: Commit(
            sha=stored.sha,
            subject=stored.subject,
            author=stored.author,
            at=known.trunk.time_of(key),
            measured=bool(known.graph[key].measured),
        )
        for key, stored in commits.by_ids(db, ids).items()
    }


def of(db: Db, project: Project, revision: str, *, is_whole: bool) -> CommitView:
    commit_id = history.get_commit(db, project, revision, "commit")
    known = history.of(db, project)
    node, line, on_trunk = (
        known.graph[commit_id],
        known.line_holding(commit_id),
        known.trunk.positions,
    )
    position = line.positions[commit_id]
    earlier = line.measured[: bisect_left(line.measured, position)]
    later = line.measured[bisect_right(line.measured, position) :]
    suspected = [
        incident
        for incident in incidents.listed(db, project.id, IncidentFilter())
        if commit_id in on_trunk
        and not incident.gradual
        and incident.first_bad_id in on_trunk
        and position
        in suspects(on_trunk.get(incident.last_good_id or 0), on_trunk[incident.first_bad_id])
    ]
    branches = {known.default_branch} if commit_id in on_trunk else set()
    return CommitView(
        commit=described(db, project, [commit_id])[commit_id],
        parents=None if node.parents is None else [known.graph[key].sha for key in node.parents],
        branches=sorted(branches | node.branches - {""}),
        tags=tags.by_commit(db, project.id).get(commit_id, []),
        previous=line.sha(earlier[-1]) if earlier else None,
        next=line.sha(later[0]) if later else None,
        incidents=headlines.describe(
            db, project, headlines.by_urgency(suspected), is_whole=is_whole
        ),
        runs=runs.summaries(db, project, run_store.at_commits(db, [commit_id], counted_only=False)),
    )
