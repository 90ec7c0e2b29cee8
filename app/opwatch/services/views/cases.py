"""Cases with where each of their series stands, from the trends that analysis keeps."""

from opwatch.services.views.paging import Paging, paging
from opwatch.store import browsing, changes, series
from opwatch.store.browsing import CaseFilter
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch_agent.wire import Status
from opwatch_agent.wire.answers import Answer, Series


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

    @property
    def standings(self) -> list[Standing]:
        return [standing for case in self.items for standing in case]


class Trends(Cases):
    suites: list[str]
    backends: list[str]


def ranked(db: Db, project: Project, wanted: CaseFilter, page: int, size: int | None) -> Cases:
    part = paging(page, size, browsing.count_cases(db, project.id, wanted))
    ids = browsing.ranked_cases(db, project.id, wanted, part.offset, part.size)
    matching = [
        stored
        for stored in series.of_cases(db, ids)
        if wanted.device_id in (None, stored.device_id)
        and wanted.backend in ("", stored.item.backend)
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
    return Cases(items=list(by_case.values()), paging=part)


def trends(db: Db, project: Project, wanted: CaseFilter, page: int, size: int | None) -> Trends:
    return Trends(
        **dict(ranked(db, project, wanted, page, size)),
        suites=browsing.suites(db, project.id),
        backends=browsing.backends(db, project.id),
    )
