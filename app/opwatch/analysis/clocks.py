"""Correcting the times by which commits are ordered, where a wrong clock gave them."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from opwatch.analysis.order import Graph, Node

# A clock that is a little ahead is no reason to doubt a date.
_SLACK_SECONDS = 600
# No two time zones are further apart. A larger gap between two runs is a real delay.
_ZONE_SECONDS = 26 * 3600
_LEAST_SHARED_COMMITS = 3


class Timing(NamedTuple):
    """What else is known of a commit's time, in seconds since 1970."""

    # The server's clock at a moment by which the commit's own time must have passed.
    received_at: float
    # By device id, when that device first measured it, on its host's clock.
    first_runs: Mapping[int, float]


def may_need_correction(node: Node, timing: Timing) -> bool:
    return bool(timing.first_runs) if node.committed_at is None else _is_postdated(node, timing)


def corrections(graph: Graph, timings: Mapping[int, Timing]) -> dict[int, float]:
    """By commit id, the time to order it by, for the commits of `timings` that need another.

    A commit that is dated in the future counts as just newer than those that were known before
    it. Otherwise it would stay the head even after a force-push had dropped it.
    """
    undated = {
        commit: timing.first_runs
        for commit, timing in timings.items()
        if graph[commit].committed_at is None
    }
    times = _on_one_clock(undated)
    postdated = {key for key, timing in timings.items() if _is_postdated(graph[key], timing)}
    newest = -math.inf
    for commit in sorted(graph) if postdated else ():
        if commit in postdated:
            times[commit] = newest
        else:
            newest = max(newest, times.get(commit, graph[commit].time))
    return {commit: time for commit, time in times.items() if time != graph[commit].time}


def _is_postdated(node: Node, timing: Timing) -> bool:
    # Without parents a commit has only its time to go by, and that may be a local one.
    slack = _SLACK_SECONDS if node.parents else _ZONE_SECONDS
    return node.time > timing.received_at + slack


def _on_one_clock(first_runs: Mapping[int, Mapping[int, float]]) -> dict[int, float]:
    """Each commit's time on the clock of the device that measured the most of them.

    One host's clock gives its own runs in order even when it is wrong, but a mix of two does not.
    """
    by_device: defaultdict[int, dict[int, float]] = defaultdict(dict)
    for commit, starts in first_runs.items():
        earliest = min(starts.values())
        for device, start in starts.items():
            if start - earliest <= _ZONE_SECONDS:
                by_device[device][commit] = start
    times: dict[int, float] = {}
    for own in sorted(by_device.values(), key=lambda own: (-len(own), min(own.values()))):
        offset = _offset(
            [times[commit] - start for commit, start in own.items() if commit in times]
        )
        for commit, start in own.items():
            times.setdefault(commit, start + offset)
    return times


def _offset(gaps: list[float]) -> float:
    """The part of the gap between two clocks that shows at every commit that both measured."""
    if len(gaps) < _LEAST_SHARED_COMMITS:
        return 0.0
    return statistics.median([min(gaps), 0.0, max(gaps)])
