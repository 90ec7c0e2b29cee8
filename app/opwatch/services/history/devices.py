"""Finding devices, and setting two of them side by side."""

from collections import defaultdict
from collections.abc import Iterator

from opwatch.analysis.model import Point
from opwatch.analysis.order import BranchHistory
from opwatch.analysis.verdicts import controls
from opwatch.errors import NotFound
from opwatch.services.access import projects
from opwatch.services.history import branches, points
from opwatch.store import devices, series
from opwatch.store.database import Db
from opwatch.store.devices import StoredDevice
from opwatch.store.projects import Project
from opwatch.store.series import SeriesFilter
from opwatch_agent.wire.answers import DevicePair, Series
from opwatch_agent.wire.text import natural_key

_Measured = tuple[Series, Point]


def get(db: Db, project: Project, name: str, field: str = "device") -> StoredDevice:
    if device := devices.find(db, project.id, name):
        return device
    known = [stored.name for stored in devices.of_project(db, project.id).values()]
    hint = projects.did_you_mean(name, known)
    raise NotFound(f"{project.name} has no device {name!r}{hint}", field)


def side_by_side(db: Db, project: Project, a: str, b: str, commit: str | None) -> list[DevicePair]:
    """The cases that two devices share: at one commit, or else each at its newest."""
    names = get(db, project, a, "a").name, get(db, project, b, "b").name
    sides = [series.search(db, project.id, SeriesFilter(device=name)) for name in names]
    shared = {stored.item.case for stored in sides[0]} & {stored.item.case for stored in sides[1]}
    wanted = list(
        {
            stored.id: stored for side in sides for stored in side if stored.item.case in shared
        }.values()
    )
    line = branches.of(db, project).trunk
    if commit:
        line = BranchHistory(line.graph, [branches.get_commit(db, project, commit, "commit")], [])
    newest = points.newest(db, line, wanted, 1)

    cases: defaultdict[int, dict[str, list[_Measured]]] = defaultdict(lambda: defaultdict(list))
    for stored in wanted:
        if measured := [point for point in newest[stored.id] if point.values]:
            cases[stored.item.case][stored.item.device].append((stored.item, measured[-1]))
    pairs = [
        DevicePair(
            series_a=series_a,
            series_b=series_b,
            a=point_a.value,
            b=point_b.value,
            ratio=controls.ratio(point_a.value, point_b.value),
            commit_a=line.sha(point_a.position),
            commit_b=line.sha(point_b.position),
        )
        for case in cases.values()
        for (series_a, point_a), (series_b, point_b) in _pair(case[names[0]], case[names[1]])
    ]
    return sorted(
        pairs,
        key=lambda pair: (natural_key(pair.series_a.title), pair.series_a.id, pair.series_b.id),
    )


def _pair(left: list[_Measured], right: list[_Measured]) -> Iterator[tuple[_Measured, _Measured]]:
    """Each series of a case on one device, with its closest likenesses on the other."""
    for a in left:
        likeness = {
            b[0].id: (a[0].variant == b[0].variant, a[0].backend == b[0].backend)
            for b in right
            if a[0].unit == b[0].unit
        }
        best = max(likeness.values(), default=())
        yield from ((a, b) for b in right if likeness.get(b[0].id) == best)
