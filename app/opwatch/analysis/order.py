"""A branch's history: its commits in order, from what is known of the commit graph."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property, lru_cache
from typing import NamedTuple


class Node(NamedTuple):
    sha: str
    # None if unknown, and empty at a root.
    parents: tuple[int, ...] | None
    committed_at: float | None = None
    first_run_at: float | None = None
    # The branches that its runs name.
    branches: frozenset[str] = frozenset()
    # The device id and epoch of each of its runs.
    measured: frozenset[tuple[int, str]] = frozenset()
    # The time to order it by, where its own comes from a wrong clock.
    corrected_at: float | None = None

    @property
    def time(self) -> float:
        """When it was made, or else first measured. Minus infinity if neither is known."""
        if self.committed_at is not None:
            return self.committed_at
        return -math.inf if self.first_run_at is None else self.first_run_at


Graph = Mapping[int, Node]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class FirstParentLine:
    """Commit ids, oldest first. A commit's index is its position."""

    graph: Graph
    commits: list[int]
    # The positions whose commit is not known to be a child of the one before.
    breaks: list[int]
    _measured_by: dict[tuple[int, str | None], list[int]] = field(default_factory=dict)

    @cached_property
    def positions(self) -> dict[int, int]:
        return {commit: position for position, commit in enumerate(self.commits)}

    @cached_property
    def measured(self) -> list[int]:
        """The positions that have runs."""
        graph = self.graph
        return [position for position, commit in enumerate(self.commits) if graph[commit].measured]

    def measured_by(self, device_id: int, epoch: str | None = None) -> list[int]:
        """The positions at which a device has runs, in one epoch or in any."""
        if (device_id, epoch) not in self._measured_by:
            wanted = {runs for runs in set(self._runs) if _ran(runs, device_id, epoch)}
            self._measured_by[device_id, epoch] = [
                position
                for position, runs in zip(self.measured, self._runs, strict=True)
                if runs in wanted
            ]
        return self._measured_by[device_id, epoch]

    def extended(self, graph: Graph, added: list[int], same: int) -> "FirstParentLine":
        """With more commits, in a graph where those before position `same` have not changed."""
        commits = self.commits + added
        tail = {at: graph[commits[at]].measured for at in range(same, len(commits))}
        measured_by = {
            (device, epoch): positions[: bisect_left(positions, same)]
            + [at for at, runs in tail.items() if _ran(runs, device, epoch)]
            for (device, epoch), positions in self._measured_by.copy().items()
        }
        line = FirstParentLine(graph, commits, self.breaks, measured_by)
        # This fills its cached properties, which would otherwise go over the whole line.
        vars(line).update(
            positions=self.positions | {commits[at]: at for at in tail},
            measured=self.measured[: bisect_left(self.measured, same)]
            + [at for at, runs in tail.items() if runs],
        )
        return line

    @cached_property
    def _runs(self) -> list[frozenset[tuple[int, str]]]:
        return [self.graph[self.commits[position]].measured for position in self.measured]

    def sha(self, position: int) -> str:
        return self.graph[self.commits[position]].sha

    def time_of(self, commit: int | None) -> datetime | None:
        """When a commit was made or else first measured, on this line or off it."""
        node = self.graph.get(commit or 0)
        seconds = node.time if node else -math.inf
        return _EPOCH + timedelta(seconds=seconds) if math.isfinite(seconds) else None

    def distance(self, older: int, newer: int) -> int | None:
        """How many commits lie between two positions, or None if a break does."""
        unbroken = bisect_right(self.breaks, older) == bisect_right(self.breaks, newer)
        return newer - older if unbroken else None


def _ran(runs: frozenset[tuple[int, str]], device_id: int, epoch: str | None) -> bool:
    return device_id in _devices(runs) if epoch is None else (device_id, epoch) in runs


@lru_cache(maxsize=1024)
def _devices(runs: frozenset[tuple[int, str]]) -> frozenset[int]:
    return frozenset(device for device, _ in runs)


def branch_line(
    graph: Graph, members: Collection[int], set_head: int | None, known: int
) -> FirstParentLine:
    """A branch's history.

    `members` are the commits whose runs name the branch. `set_head` is the head that was last set,
    when the ids up to `known` were known.
    """
    candidates = {commit for commit in members if commit > known}
    if set_head is not None:
        candidates.add(set_head)
    if not candidates:
        return FirstParentLine(graph, [], [])
    # Parents that form a cycle leave no tip.
    head = max(_tips(graph, candidates) or candidates, key=lambda commit: _age(graph[commit]))
    newest = _first_parents(graph, head, stop=())
    if graph[newest[-1]].parents == ():
        members = _outside_git(graph, members, newest) if set_head is None else []
    elif set_head is not None and (set_at := graph[set_head].committed_at) is not None:
        # What was known to be newer than the head when it was set is what a force-push dropped.
        members = [
            commit
            for commit in members
            if commit > known or (graph[commit].committed_at or -math.inf) <= set_at
        ]
    return _joined(graph, [newest, *_earlier_pieces(graph, members, placed=set(newest))])


def continued(
    line: FirstParentLine, graph: Graph, changed: Iterable[int], names: set[str]
) -> FirstParentLine | None:
    """What `branch_line` gives once these commits have changed, without walking the graph.

    The branch's runs carry one of `names`, and its head must not have been set since. None unless
    the commits merely gained runs, were added on top of the head, or are new on other branches.
    """
    if not line.commits:
        return None
    head, unbroken = line.commits[-1], max(line.breaks[-1:], default=0)
    first_measured = line.measured[bisect_left(line.measured, unbroken) :][:1] or [-1]
    same, new = len(line.commits), set()
    for commit in changed:
        node, was = graph[commit], line.graph.get(commit)
        if was is None:
            if not names.isdisjoint(node.branches):
                new.add(commit)
            continue
        # What precedes a root depends on the first commit after it that was measured.
        if unbroken <= line.positions.get(commit, -1) <= first_measured[0]:
            return None
        allowed = was._replace(measured=node.measured)
        # Among the head's first parents, a commit's place depends on its parents alone.
        if line.positions.get(commit, -1) >= unbroken and node.branches >= was.branches:
            allowed = allowed._replace(first_run_at=node.first_run_at, branches=node.branches)
        if node != allowed:
            return None
        same = min(same, line.positions.get(commit, same))

    tip = max(new, key=lambda commit: _age(graph[commit]), default=head)
    added = _first_parents(graph, tip, stop=line.graph)[::-1]
    grows = not added or (graph[added[0]].parents or ())[:1] == (head,)
    if grows and new.issubset(added) and _age(graph[tip]) >= _age(line.graph[head]):
        return line.extended(graph, added, same)
    return None


def line_through(trunk: FirstParentLine, commit: int) -> FirstParentLine:
    """The history of any commit: its first-parent line, which may run into the trunk."""
    own = _first_parents(trunk.graph, commit, stop=trunk.positions)[::-1]
    parents = trunk.graph[own[0]].parents if own else (commit,)
    joins = trunk.positions.get(parents[0], -1) if parents else -1
    breaks = trunk.breaks[: bisect_right(trunk.breaks, joins)]
    return FirstParentLine(trunk.graph, trunk.commits[: joins + 1] + own, breaks)


def merge_base(trunk: FirstParentLine, commit: int) -> int | None:
    """The position of the newest commit of the trunk that comes before this one."""
    if commit in trunk.positions:
        position = trunk.positions[commit]
        return position - 1 if position else None
    reached = _ancestors(trunk.graph, [commit], stop=trunk.positions)
    return max(
        (trunk.positions[ancestor] for ancestor in reached if ancestor in trunk.positions),
        default=None,
    )


def with_first_parents(trunk: FirstParentLine, commits: Iterable[int]) -> set[int]:
    """The trunk's commits, these commits, and their first-parent lines. Each is visited once."""
    reached = set(trunk.commits)
    for commit in commits:
        reached.update(_first_parents(trunk.graph, commit, stop=reached))
    return reached


def _outside_git(graph: Graph, members: Iterable[int], whole_line: list[int]) -> list[int]:
    """The members that still precede a line that reaches its root, such as an imported history.

    Git has said nothing of them, and they are older than all that was measured on the line.
    """
    first = next(commit for commit in reversed(whole_line) if graph[commit].measured)
    start = _age(graph[first])
    return [key for key in members if graph[key].parents is None and _age(graph[key]) < start]


def _joined(graph: Graph, pieces: list[list[int]]) -> FirstParentLine:
    """One history from first-parent lines. The lines and their commits are newest first."""
    commits: list[int] = []
    breaks = []
    for piece in reversed(pieces):
        if commits:
            breaks.append(len(commits))
        commits += reversed(piece)
    return FirstParentLine(graph, commits, breaks)


def _earlier_pieces(graph: Graph, members: Iterable[int], placed: set[int]) -> list[list[int]]:
    """The first-parent lines of the members that are not placed yet, newest first."""
    others = [commit for commit in members if commit not in placed]
    below: set[int] = set()
    for commit in others:
        if parents := graph[commit].parents:
            below.update(_first_parents(graph, parents[0], stop=below))
    tips = [commit for commit in others if commit not in below]
    pieces = []
    for tip in sorted(tips, key=lambda commit: _age(graph[commit]), reverse=True):
        piece = _first_parents(graph, tip, stop=placed)
        parents = graph[piece[-1]].parents
        # A piece that forks off a newer one does not precede it: it was dropped, or merged in.
        if not parents or parents[0] not in placed:
            pieces.append(piece)
        placed.update(piece)
    return pieces


def _first_parents(graph: Graph, commit: int, stop: Collection[int]) -> list[int]:
    """A commit and its first parents, newest first, until they end, repeat or reach `stop`."""
    walked: dict[int, None] = {}
    while commit not in stop and commit not in walked:
        walked[commit] = None
        parents = graph[commit].parents
        if not parents:
            break
        commit = parents[0]
    return list(walked)


def _ancestors(graph: Graph, commits: Iterable[int], stop: Collection[int] = ()) -> set[int]:
    ancestors: set[int] = set()
    waiting = list(commits)
    while waiting:
        for parent in graph[waiting.pop()].parents or ():
            if parent not in ancestors:
                ancestors.add(parent)
                if parent not in stop:
                    waiting.append(parent)
    return ancestors


def _tips(graph: Graph, commits: set[int]) -> set[int]:
    return commits if len(commits) == 1 else commits - _ancestors(graph, commits)


def _age(node: Node) -> tuple[float, float, float, int, str]:
    """Larger is newer. Labels only break ties, shorter first, which puts 99 before 100."""
    run = -math.inf if node.first_run_at is None else node.first_run_at
    time = node.time
    ordered_at = time if node.corrected_at is None else node.corrected_at
    return ordered_at, time, run, len(node.sha), node.sha
