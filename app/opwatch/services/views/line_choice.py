"""Which of a case's series a chart draws, when there are too many to tell apart."""

from collections.abc import Collection, Sequence

from opwatch.store import changes
from opwatch.store.database import Db
from opwatch.store.series import StoredSeries

_MOST_LINES = 40
_CHANGED_LINES, _STEADY_LINES = 8, 4


def choose(
    db: Db, case_series: Sequence[StoredSeries], preferred: Collection[int]
) -> list[StoredSeries]:
    """The preferred series and those that changed most, and for contrast those that did least."""
    if len(case_series) <= _MOST_LINES:
        return list(case_series)
    trends = changes.trends_of(db, [stored.id for stored in case_series])

    def interest(stored: StoredSeries) -> tuple[bool, bool, bool, float]:
        trend = trends.get(stored.id)
        is_measured = trend is not None and trend.measured
        is_faulty = trend is not None and trend.status in ("wrong", "failed")
        return stored.id in preferred, is_measured, is_faulty, trend.severity if trend else 0

    ranked = sorted(case_series, key=interest, reverse=True)
    rest = ranked[_CHANGED_LINES:]
    steady = [stored for stored in rest if interest(stored)[1]] or rest
    chosen = {stored.id for stored in (*ranked[:_CHANGED_LINES], *steady[-_STEADY_LINES:])}
    return [stored for stored in case_series if stored.id in chosen]
