"""What analysis has stored about a timeline's series: levels, incidents and epochs."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from opwatch.analysis.order import Line
from opwatch.services import wording
from opwatch.services.points import Points
from opwatch.services.views.timeline_model import EpochMark, IncidentMark, Level
from opwatch.store import devices, incidents
from opwatch.store.changes import StoredChange
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.series import StoredSeries


def levels(line: Line, stored: Sequence[StoredChange], shown: Points) -> dict[int, list[Level]]:
    """By series id, the stretches between its changes, cut to the points that are shown."""
    steps: defaultdict[int, list[tuple[int, float, float]]] = defaultdict(list)
    for row in stored:
        if row.commit_id in line.positions and row.before is not None and row.after is not None:
            steps[row.series_id].append((line.positions[row.commit_id], row.before, row.after))
    return {
        key: _stretches(sorted(steps[key]), [point.position for point in its if point.values])
        for key, its in shown.items()
    }


def _stretches(steps: Sequence[tuple[int, float, float]], xs: Sequence[int]) -> list[Level]:
    if not steps or not xs:
        return []
    starts = [(xs[0], steps[0][1]), *((at, after) for at, _, after in steps)]
    ends = [*((at - 1, before) for at, before, _ in steps), (xs[-1], steps[-1][2])]
    found = []
    for (start, first), (end, last) in zip(starts, ends, strict=True):
        low, high = max(start, xs[0]), min(end, xs[-1])
        if low <= high:
            # Where the range cuts a stretch, only the level at its visible end is known.
            first, last = (last if start < low else first), (first if end > high else last)
            found.append(Level(start=low, end=high, first=first, last=last))
    return found


def incidents_of(
    db: Db, line: Line, stored: Sequence[StoredChange], shown: Points
) -> list[IncidentMark]:
    ends = [its[end].position for its in shown.values() if its for end in (0, -1)]
    span = range(min(ends, default=0), max(ends, default=-1) + 1)
    marks = [
        IncidentMark(
            x=x,
            start=max(span.start, line.positions.get(each.last_good_id or 0, x)),
            id=each.number,
            kind=each.kind,
            state=each.state,
        )
        for each in incidents.by_ids(db, {row.incident_id for row in stored if row.incident_id})
        if each.listed and (x := line.positions.get(each.first_bad_id, -1)) in span
    ]
    return sorted(marks, key=lambda mark: mark.x)


def epochs(
    db: Db, project: Project, drawn: Sequence[StoredSeries], shown: Points
) -> list[EpochMark]:
    """Where each device enters an epoch that it was not in before."""
    starts: defaultdict[str, dict[str, tuple[int, float]]] = defaultdict(dict)
    for each in drawn:
        its = starts[each.item.device]
        for point in shown[each.id]:
            place = point.position, point.measured_at
            its[point.epoch] = min(place, its.get(point.epoch, place))
    keys = {key for its in starts.values() for key in its}
    facts = devices.epoch_environments(db, project.id, keys)
    marks = []
    for device, its in starts.items():
        ordered = sorted(its, key=its.__getitem__)
        for old, new in pairwise(ordered):
            difference = wording.environment_difference(facts[old], facts[new])
            marks.append(EpochMark(x=its[new][0], device=device, difference=difference))
    return sorted(marks, key=lambda mark: mark.x)
