"""Keeping a drift whole when only a part of its series is analysed again.

A drift can be of any length, but each of its two ends depends only on the points near that end.
"""

from collections.abc import Iterable

from opwatch.analysis.model import Change


def splice_drifts(known: Iterable[Change], detected: Iterable[Change], zone: range) -> list[Change]:
    """A series' drifts, from the ends detected within the zone and the known ones outside it."""
    old, new = ([change for change in side if change.gradual] for side in (known, detected))
    starts = [drift for drift in old if drift.last_good not in zone]
    starts += [drift for drift in new if drift.last_good in zone]
    ends = [drift for drift in old if drift.position not in zone]
    ends += [drift for drift in new if drift.position in zone]
    drifts = []
    for end in ends:
        alike = [start for start in starts if (start.kind, start.epoch) == (end.kind, end.epoch)]
        earlier = [start for start in alike if _start(start) < end.position]
        start = max(earlier, key=_start, default=end)
        drifts.append(end._replace(last_good=start.last_good, before=start.before))
    return drifts


def _start(drift: Change) -> int:
    assert drift.last_good is not None
    return drift.last_good
