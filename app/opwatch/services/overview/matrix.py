"""The matrix: every case on every device and backend, and its speed-up over a baseline."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from opwatch.analysis.verdicts.controls import ratio
from opwatch.errors import Invalid, NotFound
from opwatch.services.access.projects import did_you_mean
from opwatch.services.history import devices
from opwatch.services.overview import cells
from opwatch.services.overview.cells import Place
from opwatch.services.overview.scores import require_suite
from opwatch.store import browsing, series
from opwatch.store import devices as device_store
from opwatch.store.browsing import CaseFilter
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Page, Series
from opwatch_agent.wire.overview import Cell

# By the kind of baseline, what a series and its baseline must have in common besides the case.
_SHARED = {"backend": ("device",), "variant": ("device", "backend"), "device": ()}


@dataclass(frozen=True)
class Baseline:
    kind: str
    name: str

    def holds(self, item: Series) -> bool:
        return bool(getattr(item, self.kind) == self.name)


@dataclass(frozen=True)
class Selection:
    """What a matrix is asked for, with every name checked."""

    place: Place
    cases: CaseFilter
    baseline: Baseline | None


def select(
    db: Db,
    project: Project,
    *,
    commit: str | None = None,
    baseline: str | None = None,
    suite: str | None = None,
    device: str | None = None,
    backend: str | None = None,
    q: str | None = None,
) -> Selection:
    require_suite(db, project, suite)
    device_id = devices.get(db, project, device).id if device else None
    return Selection(
        cells.place_of(db, project, commit),
        CaseFilter(q or "", suite or "", backend or "", device_id),
        _baseline(db, project, baseline) if baseline else None,
    )


def page(db: Db, project: Project, selection: Selection, limit: int, start: int) -> Page[Cell]:
    """`start` counts series, of which those that have no result yet give no item."""
    matching = browsing.series_by_case_name(db, project.id, selection.cases, start, limit + 1)
    shown = matching[:limit]
    ranks = {series_id: rank for rank, (series_id, _) in enumerate(shown)}
    read = of_cases(db, project, selection, [case for _, case in shown], with_rates=True)
    items = [cell for cell in read if cell.series.id in ranks]
    items.sort(key=lambda cell: ranks[cell.series.id])
    return Page(items=items, next=str(start + limit) if len(matching) > limit else None)


def of_cases(
    db: Db, project: Project, selection: Selection, case_ids: Sequence[int], *, with_rates: bool
) -> list[Cell]:
    """The cells of these cases. A retired device is left out unless it is named."""
    wanted, baseline = selection.cases, selection.baseline
    device_ids = (
        {wanted.device_id} if wanted.device_id else set(device_store.active(db, project.id))
    )
    stored_series = series.of_cases(db, set(case_ids))
    shown = {
        stored.id
        for stored in stored_series
        if stored.device_id in device_ids and wanted.backend in ("", stored.item.backend)
    }
    needed = [
        stored
        for stored in stored_series
        if stored.id in shown or (baseline and baseline.holds(stored.item))
    ]
    read = cells.at(db, project, selection.place, needed, with_rates=with_rates)
    if baseline:
        read = _with_speedups(read, baseline)
    return [cell for cell in read if cell.series.id in shown]


def _baseline(db: Db, project: Project, text: str) -> Baseline:
    kind, colon, name = text.partition(":")
    if kind not in _SHARED or not colon:
        raise Invalid("must be backend:NAME, variant:NAME or device:NAME", "baseline")
    if kind == "device":
        return Baseline(kind, devices.get(db, project, name, "baseline").name)
    known = (browsing.backends if kind == "backend" else browsing.variants)(db, project.id)
    if name and name not in known:
        hint = did_you_mean(name, known)
        raise NotFound(f"{project.name} has no {kind} {name!r}{hint}", "baseline")
    return Baseline(kind, name)


def _with_speedups(read: Sequence[Cell], baseline: Baseline) -> list[Cell]:
    def key(item: Series) -> tuple[object, ...]:
        return item.case, *(getattr(item, name) for name in _SHARED[baseline.kind])

    candidates = defaultdict(list)
    for cell in read:
        if baseline.holds(cell.series):
            candidates[key(cell.series)].append(cell)
    return [_against(cell, candidates[key(cell.series)]) for cell in read]


def _against(cell: Cell, candidates: Sequence[Cell]) -> Cell:
    """The candidate most like the cell is chosen, and among equals the one hardest to beat."""
    item = cell.series

    def speedup(other: Cell) -> float | None:
        if (other.series.unit, other.series.better) != (item.unit, item.better):
            return None
        worse, better = (other, cell) if item.better == "higher" else (cell, other)
        return ratio(worse.value, better.value)

    def preference(other: Cell) -> tuple[bool, bool, bool, float]:
        factor = speedup(other)
        alike = other.series.backend == item.backend, other.series.variant == item.variant
        return *alike, factor is not None, -(factor or 0)

    chosen = max(candidates, key=preference, default=None)
    if chosen is None:
        return cell
    return cell.model_copy(update={"speedup": speedup(chosen), "baseline": chosen.series.id})
