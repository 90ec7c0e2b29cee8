"""Two devices side by side, and how near each comes to its own ceilings."""

from collections.abc import Sequence

from pydantic import Field

from opwatch.analysis.means import mean_slowdown
from opwatch.services import history
from opwatch.services.history import devices
from opwatch.services.overview import rates
from opwatch.store import runs
from opwatch.store.database import Db
from opwatch.store.devices import StoredDevice
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Answer, DevicePair, Series


class Kernel(Answer):
    series: Series
    intensity: float
    """Operations per byte."""
    rate: float
    """Operations per second."""


class Roofline(Answer):
    device: str
    bandwidth: float | None
    """The `copy` case of the `peak` suite, if the device has run it."""
    compute: float | None
    kernels: list[Kernel]


class DeviceComparison(Answer):
    a: str | None = None
    b: str | None = None
    speedup: float | None = None
    """How many times as fast as A B is: the geometric mean over times and rates."""
    cases: int = 0
    """How many pairs are in that mean."""
    pairs: list[DevicePair] = Field(default_factory=list)
    faults: list[devices.Fault] = Field(default_factory=list)
    rooflines: list[Roofline] = Field(default_factory=list)


def of(db: Db, project: Project, a: str, b: str, commit: str | None) -> DeviceComparison:
    first, second = devices.get(db, project, a, "a"), devices.get(db, project, b, "b")
    pairs, faults = devices.side_by_side(db, project, a, b, commit)
    mean = mean_slowdown((pair.series_a, pair.ratio) for pair in pairs)
    sides = [
        (
            first,
            [(pair.series_a, pair.a, pair.commit_a) for pair in pairs if pair.status_a == "ok"],
        ),
        (
            second,
            [(pair.series_b, pair.b, pair.commit_b) for pair in pairs if pair.status_b == "ok"],
        ),
    ]
    return DeviceComparison(
        a=first.name,
        b=second.name,
        speedup=1 / mean.slowdown if mean.slowdown else None,
        cases=mean.cases,
        pairs=pairs,
        faults=faults,
        rooflines=[_roofline(db, project, device, measured) for device, measured in sides],
    )


def _roofline(
    db: Db, project: Project, device: StoredDevice, measured: Sequence[tuple[Series, float, str]]
) -> Roofline:
    known = history.of(db, project)
    shas = {sha for _, _, sha in measured}
    commits = [key for key, node in known.graph.items() if node.sha in shas]
    layouts = {run.layout_id for run in runs.at_commits(db, commits, [device.id])}
    work = {
        key: (operations, size)
        for counts in runs.work_counts(db, layouts, {item.id for item, _, _ in measured}).values()
        for key, (size, operations) in counts.items()
        if operations and size
    }
    kernels = {
        item.id: Kernel(
            series=item,
            intensity=work[item.id][0] / work[item.id][1],
            rate=work[item.id][0] / seconds,
        )
        for item, seconds, _ in measured
        if item.id in work and item.unit == "s" and seconds > 0
    }

    end = max((known.trunk.positions.get(key, -1) for key in commits), default=-1)
    peak = rates.peaks(db, project, known.trunk, end).get(device.name, rates.Peak())
    return Roofline(device=device.name, kernels=list(kernels.values()), **peak._asdict())
