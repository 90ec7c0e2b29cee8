"""Finding devices, and setting two of them side by side."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from opwatch.analysis.model import Point
from opwatch.analysis.order import FirstParentLine
from opwatch.analysis.verdicts import controls
from opwatch.errors import NotFound
from opwatch.services.access import projects
from opwatch.services.history import branches, points
from opwatch.store import devices, series
from opwatch.store.database import Db
from opwatch.store.devices import StoredDevice
from opwatch.store.projects import Project
from opwatch.store.series import SeriesFilter
from opwatch_agent.wire import Status
from opwatch_agent.wire.answers import Answer, DevicePair, Page, Series
from opwatch_agent.wire.text import natural_key


class Fault(Answer):
    series: Series
    status: Status


class DevicePairPage(Page[DevicePair]):
    faults: list[Fault]
    """The shared series whose newest result is wrong or failed. One with no value has no pair."""


class SideBySide(NamedTuple):
    pairs: list[DevicePair]
    faults: list[Fault]


class _Measured(NamedTuple):
    series: Series
    # The newest point that has a value, and the status of the newest of all.
    point: Point
    status: Status


def get(db: Db, project: Project, name: str, field: str = "device") -> StoredDevice:
    if device := devices.find(db, project.id, name):
        return device
    known = [stored.name for stored in devices.of_project(db, project.id).values()]
    hint = projects.did_you_mean(name, known)
    raise NotFound(f"{project.name} has no device {name!r}{hint}", field)


def side_by_side(db: Db, project: Project, a: str, b: str, commit: str | None) -> SideBySide:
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
        line = FirstParentLine(line.graph, [branches.get_commit(db, project, commit, "commit")], [])
    newest = points.newest(db, line, wanted, 1)

    cases: defaultdict[int, dict[str, list[_Measured]]] = defaultdict(lambda: defaultdict(list))
    faults = []
    for stored in wanted:
        item, recent = stored.item, newest[stored.id]
        if recent and recent[-1].status in ("wrong", "failed"):
            faults.append(Fault(series=item, status=recent[-1].status))
        if measured := [point for point in recent if point.values]:
            cases[item.case][item.device].append(_Measured(item, measured[-1], recent[-1].status))
    pairs = [
        _device_pair(line, left, right)
        for case in cases.values()
        for left, right in _pair(case[names[0]], case[names[1]])
    ]
    pairs.sort(
        key=lambda pair: (natural_key(pair.series_a.title), pair.series_a.id, pair.series_b.id)
    )
    return SideBySide(pairs, faults)


def _device_pair(line: FirstParentLine, a: _Measured, b: _Measured) -> DevicePair:
    is_current = a.status == b.status == "ok"
    return DevicePair(
        series_a=a.series,
        series_b=b.series,
        a=a.point.value,
        b=b.point.value,
        ratio=controls.ratio(a.point.value, b.point.value) if is_current else None,
        commit_a=line.sha(a.point.position),
        commit_b=line.sha(b.point.position),
        status_a=a.status,
        status_b=b.status,
    )


def _pair(left: list[_Measured], right: list[_Measured]) -> Iterator[tuple[_Measured, _Measured]]:
    """Each series of a case on one device, with its closest likenesses on the other."""
    for a in left:
        likeness = {
            b.series.id: (
                a.series.variant == b.series.variant,
                a.series.backend == b.series.backend,
            )
            for b in right
            if a.series.unit == b.series.unit
        }
        best = max(likeness.values(), default=())
        yield from ((a, b) for b in right if likeness.get(b.series.id) == best)
