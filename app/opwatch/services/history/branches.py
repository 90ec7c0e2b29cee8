"""A project's commit graph and its branches' lines, as of the caller's snapshot.

Order is worked out on reading, so it cannot depend on how uploads arrived. Each process keeps the
graph, and reads only the commits that changed since. The database alone holds the truth.
"""

import threading
from collections import OrderedDict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any

from opwatch.analysis import clocks, order
from opwatch.analysis.clocks import Timing
from opwatch.analysis.order import FirstParentLine, Node
from opwatch.errors import NotFound
from opwatch.services.access import projects
from opwatch.services.history import commits
from opwatch.store import commits as commit_store
from opwatch.store import tags
from opwatch.store.commits import UNNAMED, Branch
from opwatch.store.database import Db, is_writing
from opwatch.store.projects import Project

_TAGS_NAMED = 3
_CACHED_PROJECTS = 16
# What pages call the history of runs that name no branch.
_MAIN = "main"


@dataclass(frozen=True)
class History:
    revision: int
    graph: dict[int, Node]
    branches: dict[str, Branch]
    default_branch: str
    # The default branch's line.
    trunk: FirstParentLine
    # The names that stand for the trunk, the empty one among them.
    trunk_names: set[str]
    # By id, the commits whose times may need a correction.
    timings: dict[int, Timing]
    _lines: dict[str, FirstParentLine] = field(default_factory=dict)

    def line(self, branch: str | None = None) -> FirstParentLine:
        if not branch or branch in self.trunk_names:
            return self.trunk
        if branch not in self.branches:
            hint = projects.did_you_mean(branch, [self.default_branch, *self.branches])
            raise NotFound(f"there is no branch {branch!r}{hint}", "branch")
        # Only the last one is kept, since a project can have thousands of pull requests.
        line = self._lines.get(branch) or _order(self.graph, self.branches[branch], {branch})
        self._lines.clear()
        self._lines[branch] = line
        return line

    def line_holding(self, commit_id: int) -> FirstParentLine:
        """A line that holds this commit, and so its history."""
        if commit_id in self.trunk.positions:
            return self.trunk
        for branch in sorted(self.graph[commit_id].branches & self.branches.keys()):
            if commit_id in self.line(branch).positions:
                return self.line(branch)
        return order.line_through(self.trunk, commit_id)

    def commits_held_by(self, names: Collection[str]) -> set[int]:
        """The trunk's commits, and those that these branches have, or had before a force-push."""
        named = (key for key, node in self.graph.items() if any(n in names for n in node.branches))
        heads = filter(None, (self.branches[name].head_id for name in names))
        return order.with_first_parents(self.trunk, [*named, *heads])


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
    """The id of the commit that a hash, a label, a branch's name or a tag stands for."""
    if commit := commits.find(db, project, revision, field):
        return commit.id
    history = of(db, project)
    if revision and (revision in history.trunk_names or revision in history.branches):
        return next(reversed(history.line(revision).commits), None)
    return tags.commit_ids(db, project.id, [revision]).get(revision)


def get_commit(db: Db, project: Project, revision: str, field: str) -> int:
    commit_id = find_commit(db, project, revision, field)
    if commit_id is None:
        names = list(tags.commit_ids(db, project.id))
        hint = f" (its tags include {', '.join(names[-_TAGS_NAMED:])})" if names else ""
        raise NotFound(f"{project.name} has no commit, branch or tag {revision!r}{hint}", field)
    return commit_id


def _load(db: Db, project: Project, cached: History | None) -> History:
    graph, timings = (dict(cached.graph), dict(cached.timings)) if cached else ({}, {})
    changed = _read_changed(db, project, cached.revision if cached else -1, graph, timings)
    changed |= _correct_times(graph, timings)

    branches = {branch.name: branch for branch in commit_store.branches_of(db, project.id)}
    default, names = _default_branch(project, list(branches))
    branches.pop(UNNAMED, None)
    branch, trunk = branches.get(default), None
    if cached and (cached.trunk_names, cached.branches.get(default)) == (names, branch):
        trunk = order.continued(cached.trunk, graph, changed, names)
    trunk = trunk or _order(graph, branch or Branch(default, None, 0), names)
    return History(project.revision, graph, branches, default, trunk, names, timings)


def _read_changed(
    db: Db, project: Project, since: int, graph: dict[int, Node], timings: dict[int, Timing]
) -> set[int]:
    """Update the graph and the timings with the commits that changed, and return their ids."""
    changed: set[int] = set()
    sent: dict[int, Timing] = {}
    for commit_id, sha, parents, at, received in commit_store.changed_since(db, project.id, since):
        graph[commit_id] = Node(
            sha, None if parents is None else tuple(parents), at.timestamp() if at else None
        )
        changed.add(commit_id)
        timings.pop(commit_id, None)
        if at and received:
            sent[commit_id] = Timing(received.timestamp(), {})
    # Most commits have the same few branches and devices, so equal sets are kept once.
    shared: dict[frozenset[Any], frozenset[Any]] = {}
    runs = commit_store.runs_of_changed(db, project.id, since)
    for commit_id, group in groupby(runs, key=itemgetter(0)):
        _, devices, epochs, names, times, arrivals = zip(*group, strict=True)
        named, measured = frozenset(names), frozenset(zip(devices, epochs, strict=True))
        node = graph[commit_id] = graph[commit_id]._replace(
            first_run_at=min(times).timestamp(),
            branches=shared.setdefault(named, named),
            measured=shared.setdefault(measured, measured),
        )
        if not any(arrivals):
            continue
        received = min(filter(None, arrivals)).timestamp()
        if node.committed_at is None:
            latest_first = sorted(zip(times, devices, strict=True), reverse=True)
            sent[commit_id] = Timing(received, {key: at.timestamp() for at, key in latest_first})
        elif commit_id not in sent or received < sent[commit_id].received_at:
            sent[commit_id] = Timing(received, {})
    for commit_id, timing in sent.items():
        if clocks.may_need_correction(graph[commit_id], timing):
            timings[commit_id] = timing
    return changed


def _correct_times(graph: dict[int, Node], timings: Mapping[int, Timing]) -> set[int]:
    """Give the graph's commits their corrected times, and return the ids of those that moved."""
    times = clocks.corrections(graph, timings)
    moved = {key for key in timings if graph[key].corrected_at != times.get(key)}
    graph.update({key: graph[key]._replace(corrected_at=times.get(key)) for key in moved})
    return moved


def _order(graph: dict[int, Node], branch: Branch, names: set[str]) -> FirstParentLine:
    members = [key for key, node in graph.items() if not names.isdisjoint(node.branches)]
    return order.branch_line(graph, members, branch.head_id, branch.known_through)


def _default_branch(project: Project, seen: list[str]) -> tuple[str, set[str]]:
    """The default branch, and every name that stands for it. `seen` is in order of arrival.

    A history that began with runs without a branch has been shown as "main". No other branch takes
    it over, except `master`, which is that same branch under its other usual name. Its runs then
    stay in the history, even if later ones name `main`.
    """
    if chosen := project.settings.default_branch:
        return chosen, {chosen, UNNAMED}
    lasting = (name for name in seen if name != "detached" and not name.startswith("pull/"))
    first = next(lasting, None)
    usual = [name for name in seen if name in (_MAIN, "master")]
    default = _MAIN if _MAIN in usual else next(iter(usual), first or _MAIN)
    return default, {default, UNNAMED} | ({_MAIN, *usual[:1]} if first == UNNAMED else set())
