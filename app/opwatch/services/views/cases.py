"""Cases with where each of their series stands, from the trends that analysis keeps."""

from collections.abc import Sequence
from itertools import islice

from opwatch.services.views.paging import Paging, paging
from opwatch.store import browsing, changes, series
from opwatch.store.browsing import CaseFilter
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch_agent.wire import Status
from opwatch_agent.wire.answers import Answer, Series

_MOST_DEVICES = 24


class Standing(Answer):
    series: Series
    status: Status | None = None
    """Null until analysis has seen the series on the default branch."""
    value: float | None = None
    ratio: float | None = None
    """The level after its recent changes over the level before them."""
    measured: bool = True
    """False once its device is retired, or has gone on without it."""


class Cases(Answer):
    items: list[list[Standing]]
    """Each case's series. The cases that changed most come first."""
    paging: Paging
    other_devices: int = 0
    """How many devices a page leaves out, because those that it shows changed more."""

    @property
    def standings(self) -> list[Standing]:
        return [standing for case in self.items for standing in case]


class Trends(Cases):
    suites: list[str]
    backends: list[str]


def ranked(db: Db, project: Project, wanted: CaseFilter, page: int, size: int | None) -> Cases:
    part = paging(page, size, browsing.count_cases(db, project.id, wanted))
    ids = browsing.ranked_cases(db, project.id, wanted, part.offset, part.size)
    shown, other_devices = None, 0
    if wanted.device_id is not None:
        shown = {wanted.device_id}
    elif size:
        shown, other_devices = _most_changed_devices(db, ids, wanted.backend)
    matching = [
        stored
        for stored in series.of_cases(db, ids, shown)
        if wanted.backend in ("", stored.item.backend)
    ]
    trends = changes.trends_of(db, [stored.id for stored in matching])
    by_case: dict[int, list[Standing]] = {case: [] for case in ids}
    # A row takes its name and metric from its first series, so those that only failed come last.
    for stored in sorted(matching, key=lambda stored: not stored.item.metric):
        trend = trends.get(stored.id)
        by_case[stored.item.case].append(
            Standing(
                series=stored.item,
                status=trend.status,
                value=trend.value,
                ratio=trend.ratio,
                measured=trend.measured,
            )
            if trend
            else Standing(series=stored.item)
        )
    return Cases(items=list(by_case.values()), paging=part, other_devices=other_devices)


def _most_changed_devices(db: Db, case_ids: Sequence[int], backend: str) -> tuple[set[int], int]:
    """The devices that a page has room for, with each case's worst, and how many are left."""
    ranked_devices: dict[int, None] = {}
    worst: dict[int, int] = {}
    for case, device_id, own_backend, _ in changes.severities(db, case_ids):
        if backend in ("", own_backend):
            ranked_devices[device_id] = None
            worst.setdefault(case, device_id)
    shown = {*islice(ranked_devices, _MOST_DEVICES), *worst.values()}
    return shown, len(ranked_devices) - len(shown)


def trends(db: Db, project: Project, wanted: CaseFilter, page: int, size: int | None) -> Trends:
    return Trends(
        **dict(ranked(db, project, wanted, page, size)),
        suites=browsing.suites(db, project.id),
        backends=browsing.backends(db, project.id),
    )
