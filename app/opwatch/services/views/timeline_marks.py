"""The marks on a timeline: its series' levels, incidents and epochs, and its commits' tags."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from opwatch.analysis.model import Point
from opwatch.analysis.order import FirstParentLine
from opwatch.services.history.points import Points
from opwatch.services.incidents import wording
from opwatch.services.views.timeline_model import EpochMark, IncidentMark, Level, TagMark
from opwatch.store import devices, incidents
from opwatch.store.changes import StoredChange
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.series import StoredSeries


class _Step(NamedTuple):
    position: int
    before: float
    after: float
    begins_drift: bool = False


def levels(
    line: FirstParentLine, stored: Sequence[StoredChange], shown: Points
) -> dict[int, list[Level]]:
    """By series id, the stretches between its changes, cut to the points that are shown."""
    steps: defaultdict[int, list[_Step]] = defaultdict(list)
    at = line.positions
    for row in stored:
        if row.commit_id not in at or row.before is None or row.after is None:
            continue
        if not row.gradual:
            steps[row.series_id].append(_Step(at[row.commit_id], row.before, row.after))
        elif row.last_good_id in at:
            steps[row.series_id] += [
                _Step(at[row.last_good_id] + 1, row.before, row.before, begins_drift=True),
                _Step(at[row.commit_id], row.after, row.after),
            ]
    return {
        key: _stretches(sorted(steps[key]), [point.position for point in points if point.values])
        for key, points in shown.items()
    }


def _stretches(steps: Sequence[_Step], xs: Sequence[int]) -> list[Level]:
    if not steps or not xs:
        return []
    starts = [_Step(xs[0], steps[0].before, steps[0].before), *steps]
    ends = [*((step.position - 1, step.before) for step in steps), (xs[-1], steps[-1].after)]
    stretches = []
    for (start, _, first, is_drift), (end, last) in zip(starts, ends, strict=True):
        low, high = max(start, xs[0]), min(end, xs[-1])
        if low < high and is_drift:
            first, last = (
                first + (last - first) * (x - start) / (end - start) for x in (low, high)
            )
            stretches.append(Level(start=low, end=high, first=first, last=last))
        elif low <= high:
            if start < low and end > high:
                first = last = (first + last) / 2
            # Where the range cuts a stretch, only the level at its visible end is known.
            first, last = (last if start < low else first), (first if end > high else last)
            stretches.append(Level(start=low, end=high, first=first, last=last))
    return stretches


def incidents_of(
    db: Db, line: FirstParentLine, stored: Sequence[StoredChange], shown: Points
) -> list[IncidentMark]:
    span = _span(shown)
    marks = [
        IncidentMark(
            x=x,
            start=max(span.start, line.positions.get(incident.last_good_id or 0, x)),
            id=incident.number,
            kind=incident.kind,
            state=incident.state,
        )
        for incident in incidents.by_ids(db, {row.incident_id for row in stored if row.incident_id})
        if incident.listed and (x := line.positions.get(incident.first_bad_id, -1)) in span
    ]
    return sorted(marks, key=lambda mark: mark.x)


def tags_of(
    line: FirstParentLine, tagged: Mapping[str, int], shown: Points, shift: int = 0
) -> list[TagMark]:
    """The tags from the first point shown to the last, on measured commits or between them."""
    span = _span(shown)
    return [
        TagMark(x=position + shift, name=name)
        for name, commit_id in tagged.items()
        if (position := line.positions.get(commit_id, -1)) in span
    ]


def _span(shown: Points) -> range:
    ends = [points[end].position for points in shown.values() if points for end in (0, -1)]
    return range(min(ends, default=0), max(ends, default=-1) + 1)


def epochs(
    db: Db, project: Project, drawn: Sequence[StoredSeries], shown: Points
) -> list[EpochMark]:
    """Where a device's series enter an epoch that they were not in before.

    Each series is followed alone, since two backends may be in different epochs all along.
    """
    keys = {point.epoch for points in shown.values() for point in points}
    facts = devices.epoch_environments(db, project.id, keys)
    entries = sorted(
        (x, stored.item.device, old, new)
        for stored in drawn
        for (_, old), (x, new) in pairwise(_entries(shown[stored.id], facts))
    )
    marks: dict[tuple[str, str], EpochMark] = {}
    for x, device, old, new in entries:
        difference = wording.environment_difference(facts[old], facts[new])
        marks.setdefault((device, new), EpochMark(x=x, device=device, difference=difference))
    return list(marks.values())


def _entries(
    points: Sequence[Point], facts: Mapping[str, Mapping[str, str]]
) -> list[tuple[int, str]]:
    """The first position in each epoch, in order."""
    starts: dict[str, int] = {}
    for point in points:
        starts.setdefault(point.epoch, point.position)
    reached = {point.epoch for point in points if point.status != "failed"}
    # A run that failed may not have come far enough to learn every fact.
    return [
        (x, epoch)
        for epoch, x in starts.items()
        if epoch in reached or not any(facts[epoch].items() < facts[key].items() for key in starts)
    ]
