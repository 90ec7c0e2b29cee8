"""Commits' times from a file that lists its commits as they were measured."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from itertools import groupby

# Fewer commits in a row that are dated before an earlier entry were written early and merged late.
_LEAST_BACKFILL = 3
_TICK = timedelta(milliseconds=1)


def in_history_order(stated: Mapping[str, datetime | None]) -> dict[str, datetime]:
    """By commit, a time that puts it in its place, given the file's times in the file's order.

    A stretch of old commits was measured afterwards, and goes where its times say. Any other commit
    whose time is too early, or unknown, follows the newest one before it.
    """
    newest: datetime | None = None
    too_early: dict[str, bool] = {}
    for sha, time in stated.items():
        too_early[sha] = bool(time and newest and time < newest)
        newest = max(filter(None, [newest, time]), default=None)

    times: dict[str, datetime] = {}
    newest = None
    for is_early, group in groupby(stated, key=too_early.__getitem__):
        stretch = {sha: stated[sha] for sha in group}
        if is_early and len(stretch) >= _LEAST_BACKFILL:
            times |= {sha: time for sha, time in stretch.items() if time}
            continue
        for sha, time in stretch.items():
            if newest := max(filter(None, [newest and newest + _TICK, time]), default=None):
                times[sha] = newest
    return times
