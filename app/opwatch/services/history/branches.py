"""A project's commit graph and its branches' lines, as of the caller's snapshot.

Order is worked out on reading, so it cannot depend on how uploads arrived. Each process keeps the
graph, and reads only the commits that changed since. The database alone holds the truth.
"""

import threading
from collections import OrderedDict
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from opwatch.analysis import order
from opwatch.analysis.order import BranchHistory, Node
from opwatch.errors import NotFound
from opwatch.services.access import projects
from opwatch.services.history import commits
from opwatch.store import commits as commit_store
from opwatch.store.commits import Branch
from opwatch.store.database import Db, is_writing
from opwatch.store.projects import Project

_CACHED_PROJECTS = 16


@dataclass(frozen=True)
class History:
    revision: int
    graph: dict[int, Node]
    branches: dict[str, Branch]
    default_branch: str
    # The default branch's line.
    trunk: BranchHistory
    _lines: dict[str, BranchHistory] = field(default_factory=dict)

    def line(self, branch: str | None = None) -> BranchHistory:
        if not branch or branch == self.default_branch:
            return self.trunk
        if branch not in self.branches:
            hint = projects.did_you_mean(branch, [self.default_branch, *self.branches])
            raise NotFound(f"there is no branch {branch!r}{hint}", "branch")
        # Only the last one is kept, since a project can have thousands of pull requests.
        line = self._lines.get(branch) or _order(self.graph, self.branches[branch], {branch})
        self._lines.clear()
        self._lines[branch] = line
        return line

    def line_holding(self, commit_id: int) -> BranchHistory:
        """A line that holds this commit, and so its history."""
        if commit_id in self.trunk.positions:
            return self.trunk
        for branch in sorted(self.graph[commit_id].branches & self.branches.keys()):
            if commit_id in self.line(branch).positions:
                return self.line(branch)
        return order.line_through(self.trunk, commit_id)


_cache: OrderedDict[tuple[Any, ...], History] = OrderedDict()
_cache_lock = threading.Lock()


def of(db: Db, project: Project) -> History:
    key = (db.engine, project.id, project.generation)
    with _cache_lock:
        cached = _cache.get(key)
    # A newer history serves an older snapshot too: within a generation no commit disappears.
    if cached and cached.revision >= project.revision:
        return cached
    history = _load(db, project, cached)
    # A write may yet be rolled back, so what it sees is not kept.
    if not is_writing(db):
        with _cache_lock:
            _cache.pop(key, None)
            _cache[key] = history
            if len(_cache) > _CACHED_PROJECTS:
                _cache.popitem(last=False)
    return history


def find_commit(db: Db, project: Project, revision: str, field: str) -> int | None:
    """The id of the commit that a hash, a label or a branch's name stands for."""
    if commit := commits.find(db, project, revision, field):
        return commit.id
    history = of(db, project)
    if revision in (history.default_branch, *history.branches):
        return next(reversed(history.line(revision).commits), None)
    return None


def get_commit(db: Db, project: Project, revision: str, field: str) -> int:
    commit_id = find_commit(db, project, revision, field)
    if commit_id is None:
        raise NotFound(f"{project.name} has no commit or branch {revision!r}", field)
    return commit_id


def _load(db: Db, project: Project, cached: History | None) -> History:
    since = cached.revision if cached else -1
    graph = dict(cached.graph) if cached else {}
    changed = []
    for commit_id, sha, parents, at in commit_store.changed_since(db, project.id, since):
        changed.append(commit_id)
        graph[commit_id] = Node(
            sha, None if parents is None else tuple(parents), at.timestamp() if at else None
        )
    # Most commits have the same few branches and devices, so equal sets are kept once.
    shared: dict[frozenset[Any], frozenset[Any]] = {}
    runs = commit_store.runs_of_changed(db, project.id, since)
    for commit_id, group in groupby(runs, key=lambda run: run.commit_id):
        _, devices, epochs, names, times = zip(*group, strict=True)
        named, measured = frozenset(names), frozenset(zip(devices, epochs, strict=True))
        graph[commit_id] = graph[commit_id]._replace(
            first_run_at=min(times).timestamp(),
            branches=shared.setdefault(named, named),
            measured=shared.setdefault(measured, measured),
        )
    branches = {branch.name: branch for branch in commit_store.branches_of(db, project.id)}
    default = project.settings.default_branch or _likely_default(list(branches))
    branch, trunk_names, trunk = branches.get(default), {default, ""}, None
    if cached and (cached.default_branch, cached.branches.get(default)) == (default, branch):
        trunk = order.continued(cached.trunk, graph, changed, trunk_names)
    trunk = trunk or _order(graph, branch or Branch(default, None, 0), trunk_names)
    return History(project.revision, graph, branches, default, trunk)


def _order(graph: dict[int, Node], branch: Branch, names: set[str]) -> BranchHistory:
    members = [key for key, node in graph.items() if not names.isdisjoint(node.branches)]
    return order.branch_line(graph, members, branch.head_id, branch.known_through)


def _likely_default(seen: list[str]) -> str:
    usual = [name for name in ("main", "master") if name in seen]
    lasting = [name for name in seen if name != "detached" and not name.startswith("pull/")]
    return (*usual, *lasting, "main")[0]
