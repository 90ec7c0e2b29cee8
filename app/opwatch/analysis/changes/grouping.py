"""Naming a change's cause, grouping changes into incidents, and keeping those incidents' ids."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from statistics import median_high, median_low

from opwatch.analysis.model import Change
from opwatch_agent.wire.answers import Cause, IncidentKind


@dataclass(frozen=True)
class Span:
    """A change's suspects: the commits after `last_good`, up to and including `first_bad`."""

    id: int
    kind: IncidentKind
    cause: Cause
    last_good: int | None
    first_bad: int
    # A drift suspects no commit. It took all of them to happen.
    gradual: bool = False


@dataclass(frozen=True)
class Group:
    """The changes of one incident, and the commits that they all suspect."""

    kind: IncidentKind
    cause: Cause
    last_good: int | None
    first_bad: int
    members: tuple[int, ...]
    gradual: bool = False


@dataclass
class _Cluster:
    first: int
    last: int
    spans: list[Span]


def cause_of(change: Change, *, is_control: bool, controlled: bool, control_moved: bool) -> Cause:
    """Whose fault a change is. It is `controlled` if a control was measured on both sides."""
    if change.epoch != change.epoch_before:
        return "environment"
    if is_control or control_moved or change.same_build:
        return "machine"
    if not change.gradual and (controlled or change.same_build is not None):
        return "commit"
    return "unknown"


def group(spans: Sequence[Span]) -> list[Group]:
    """Group spans of one kind and cause, narrowest first, while they share a commit.

    An unknown cause is only a lack of evidence, so such a span can join a commit's.
    """
    alike: defaultdict[tuple[IncidentKind, Cause, bool], list[_Cluster]] = defaultdict(list)
    for span in sorted(spans, key=lambda span: (span.first_bad - _first(span), span.first_bad)):
        cause = "commit" if span.cause == "unknown" else span.cause
        _join(alike[span.kind, cause, span.gradual], span)
    groups = [_close(cluster) for clusters in alike.values() for cluster in clusters]
    return sorted(groups, key=attrgetter("first_bad", "kind", "cause"))


def _first(span: Span) -> int:
    return span.first_bad if span.last_good is None else min(span.last_good + 1, span.first_bad)


def _join(clusters: list[_Cluster], span: Span) -> None:
    """Add a span to the largest cluster that it touches. Clusters stay disjoint and in order."""
    first, last = _first(span), span.first_bad
    start = bisect_left(clusters, first, key=attrgetter("last"))
    stop = bisect_right(clusters, last, key=attrgetter("first"))
    if start == stop:
        clusters.insert(start, _Cluster(first, last, [span]))
        return
    cluster = max(clusters[start:stop], key=lambda cluster: len(cluster.spans))
    cluster.first, cluster.last = max(cluster.first, first), min(cluster.last, last)
    cluster.spans.append(span)


def _close(cluster: _Cluster) -> Group:
    spans = cluster.spans
    last_good = max((span.last_good for span in spans if span.last_good is not None), default=None)
    if last_good is not None:
        # A span with no good commit still rules out every commit but its own.
        last_good = max(last_good, cluster.first - 1)
    members = tuple(sorted(span.id for span in spans))
    cause = next((span.cause for span in spans if span.cause != "unknown"), spans[0].cause)
    if spans[0].gradual:
        # What all of several drifts share would understate how long they took.
        start = median_low(_first(span) for span in spans) - 1
        end = median_high(span.first_bad for span in spans)
        return Group(spans[0].kind, cause, start, end, members, gradual=True)
    return Group(spans[0].kind, cause, last_good, cluster.last, members)


def inherit(groups: Sequence[Group], previous: Mapping[int, int]) -> list[int | None]:
    """Each group's incident id, or None if it is new, given each span's `previous` incident.

    The largest part of a split keeps the id, and the oldest id survives a merge.
    """
    parts = Counter(
        (previous[member], index)
        for index, grouped in enumerate(groups)
        for member in grouped.members
        if member in previous
    )
    heirs: dict[int, int] = {}
    for (incident, index), _ in parts.most_common():
        heirs.setdefault(incident, index)
    ids: list[int | None] = [None] * len(groups)
    for incident in sorted(heirs, reverse=True):
        ids[heirs[incident]] = incident
    return ids
