"""A result's bandwidth and compute rate, and how near they come to its device's peak."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from opwatch.analysis.model import Point
from opwatch.analysis.order import FirstParentLine
from opwatch.services import history
from opwatch.services.history import points
from opwatch.store import runs, series
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.runs import StoredRun
from opwatch.store.series import SeriesFilter, StoredSeries
from opwatch_agent.wire.overview import Rates

_PEAK_SUITE = "peak"


class Work(NamedTuple):
    """What one call of a case does, as its result says."""

    bytes: float | None = None
    operations: float | None = None


class Peak(NamedTuple):
    """The results of a device's `peak` suite, in B/s and FLOP/s."""

    bandwidth: float | None = None
    compute: float | None = None


def of(value: float | None, unit: str, work: Work, peak: Peak) -> Rates:
    if not value or value < 0:
        return Rates()
    per_call = {"s": None, "B/s": work.bytes, "FLOP/s": work.operations}.get(unit)
    calls = 1 / value if unit == "s" else value / per_call if per_call else 0
    bandwidth = value if unit == "B/s" else _usable(calls * (work.bytes or 0))
    compute = value if unit == "FLOP/s" else _usable(calls * (work.operations or 0))
    shares: list[tuple[float, Literal["bandwidth", "compute"]]] = []
    if bandwidth and peak.bandwidth:
        shares.append((bandwidth / peak.bandwidth, "bandwidth"))
    if compute and peak.compute:
        shares.append((compute / peak.compute, "compute"))
    share, bound = max(shares) if shares else (0, None)
    return Rates(bandwidth=bandwidth, compute=compute, peak_share=_usable(share), bound=bound)


def _usable(number: float) -> float | None:
    return number if 0 < number < math.inf else None


def peaks(db: Db, project: Project, line: FirstParentLine, end: int) -> dict[str, Peak]:
    """By device name, its newest peak up to a position, or else the default branch's newest."""
    wanted = series.search(db, project.id, SeriesFilter(suite=_PEAK_SUITE))
    known = _newest_peaks(db, line, wanted, end)
    if later := [stored for stored in wanted if stored.item.device not in known]:
        known |= _newest_peaks(db, history.of(db, project).trunk, later, None)
    return known


def peak_for_run(
    db: Db, project: Project, run: StoredRun, device: str, results: Iterable[Mapping[str, Any]]
) -> Peak:
    """The run's own peak, which a dirty run does not give to the history, or else its commit's."""
    own = {
        result.get("unit"): result["value"]
        for result in results
        if result.get("suite") == _PEAK_SUITE and result.get("status", "ok") == "ok"
    }
    line = history.of(db, project).line_holding(run.commit_id)
    known = peaks(db, project, line, line.positions[run.commit_id]).get(device, Peak())
    return Peak(own.get("B/s", known.bandwidth), own.get("FLOP/s", known.compute))


def _newest_peaks(
    db: Db, line: FirstParentLine, wanted: list[StoredSeries], end: int | None
) -> dict[str, Peak]:
    recent = points.newest(db, line, wanted, 1, end)
    candidates = sorted(
        (point.position, point.value, stored.item.device, stored.item.unit)
        for stored in wanted
        for point in recent[stored.id]
        if point.status == "ok" and point.value > 0
    )
    best = {(device, unit): value for _, value, device, unit in candidates}
    return {
        device: Peak(best.get((device, "B/s")), best.get((device, "FLOP/s"))) for device, _ in best
    }


def at_points(
    db: Db,
    project: Project,
    line: FirstParentLine,
    end: int,
    measured: Iterable[tuple[StoredSeries, Point]],
) -> dict[int, Rates]:
    """By series id, the rates of one point each, against the peaks at the position `end`."""
    good = [(stored, point) for stored, point in measured if point.status == "ok"]
    commit_ids = {line.commits[point.position] for _, point in good}
    held = runs.at_commits(db, commit_ids, {stored.device_id for stored, _ in good})
    # Counts of work are part of a layout, so one run of each tells them all.
    by_layout = runs.work_counts(
        db, {run.layout_id for run in held}, {stored.id for stored, _ in good}
    )
    by_commit: dict[tuple[int, int], list[Mapping[int, tuple[float | None, float | None]]]] = {}
    for run in reversed(held):
        by_commit.setdefault((run.device_id, run.commit_id), []).append(by_layout[run.layout_id])
    device_peaks = peaks(db, project, line, end)

    def rates(stored: StoredSeries, point: Point) -> Rates:
        layouts = by_commit.get((stored.device_id, line.commits[point.position]), ())
        work = next((Work(*counts[stored.id]) for counts in layouts if stored.id in counts), Work())
        item = stored.item
        return of(point.value, item.unit, work, device_peaks.get(item.device, Peak()))

    return {stored.id: rates(stored, point) for stored, point in good}
