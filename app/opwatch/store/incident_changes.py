"""What many incidents' changes come to, read without an object for each change."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from opwatch.store.analysis_tables import changes, trends
from opwatch.store.database import Db, Query, Row
from opwatch.store.dialect import among, among_parameter, built_once, read_array, select_for_array
from opwatch.store.tables import cases, commits, series
from opwatch_agent.wire.run import BUILD_RESULT

_NUMBERS = np.dtype(
    [(name, "i4") for name in ("id", "incident", "case", "device", "control")] + [("ratio", "f8")]
)
_relative = series.alias("relative")


def _of_members(db: Db, query: Query) -> Query:
    """The query over the incidents' changes, but for those whose series or commit has gone."""
    return (
        query.join_from(changes, series, changes.c.series_id == series.c.id)
        .join(commits, commits.c.id == changes.c.first_bad_id)
        .where(among_parameter(db, changes.c.incident_id, "incident_ids"))
        .where(series.c.joined_to.is_(None))
    )


def numbers(db: Db, incident_ids: Collection[int]) -> NDArray[np.void]:
    """A record with the fields of `_NUMBERS` for each change. Its ratio is 0 if it has none."""
    return read_array(db, _numbers(db), _NUMBERS, {"incident_ids": list(incident_ids)})


@built_once
def _numbers(db: Db) -> Query:
    before, after = changes.c.before, changes.c.after
    columns = [
        *changes.c["id", "incident_id"],
        *series.c["case_id", "device_id"],
        sa.cast(series.c.control, sa.Integer),
        sa.cast(sa.case(((before > 0) & (after > 0), after / before), else_=0), sa.Double),
    ]
    return _of_members(db, select_for_array(db, columns))


def traits(db: Db, incident_ids: Collection[int]) -> Sequence[Row]:
    """The distinct ways in which the changes happened. `build` is the variant of a build."""
    return db.execute(_traits(db), {"incident_ids": list(incident_ids)}).all()


@built_once
def _traits(db: Db) -> Query:
    is_build = (cases.c.metric == "") & (cases.c.name == BUILD_RESULT)
    query = sa.select(
        *changes.c["incident_id", "kind", "epoch", "epoch_before", "same_build", "control_moved"],
        (changes.c.last_good_id == changes.c.first_bad_id).label("is_one_commit"),
        (sa.func.coalesce(changes.c.after, 0) > sa.func.coalesce(changes.c.before, 0)).label(
            "rose"
        ),
        *series.c["unit", "better"],
        cases.c.metric,
        sa.case((is_build, series.c.variant)).label("build"),
    )
    return _of_members(db, query).join(cases, cases.c.id == series.c.case_id).distinct()


def case_names(db: Db, case_ids: Iterable[int]) -> Sequence[Row]:
    """Each case's id, name, and sort key, and a text that is the same for cases of one title."""
    title = cases.c.suite + "/" + sa.cast(cases.c.params, sa.Text)
    name = sa.case(
        ((cases.c.metric == "") & (cases.c.name == BUILD_RESULT), ""), else_=cases.c.name
    )
    query = sa.select(cases.c.id, name, cases.c.sort_key, title)
    return db.execute(query.where(among(db, cases.c.id, case_ids))).all()


def _of_relatives(db: Db) -> tuple[sa.Subquery, Query]:
    """A change for each incident, case and kind, and the query of that case's series."""
    key = changes.c.incident_id, series.c.shown_case_id, changes.c.kind
    query = sa.select(*key, sa.func.max(changes.c.id).label("change_id"))
    changed = _of_members(db, query).group_by(*key).subquery()
    # The sum keeps the planner on the case's index, and off the device's.
    on_the_devices = among_parameter(db, _relative.c.device_id + 0, "device_ids")
    return changed, (
        sa.select(changed.c.incident_id, _relative.c.device_id)
        .join_from(changed, _relative, _relative.c.shown_case_id == changed.c.shown_case_id)
        .where(_relative.c.joined_to.is_(None), on_the_devices)
    )


def ranges_of_relatives(
    db: Db, incident_ids: Collection[int], device_ids: Collection[int]
) -> Sequence[Row]:
    """Where the incidents' cases changed in the same way on these devices.

    A row has the ids of an incident, a device, and a change's last good and first bad commit.
    """
    given = {"incident_ids": list(incident_ids), "device_ids": list(device_ids)}
    return db.execute(_ranges_of_relatives(db), given).all()


@built_once
def _ranges_of_relatives(db: Db) -> Query:
    changed, query = _of_relatives(db)
    own = changes.alias("own")
    query = query.join(own, (own.c.series_id == _relative.c.id) & (own.c.kind == changed.c.kind))
    return query.add_columns(*own.c["last_good_id", "first_bad_id"]).distinct()


def spans_of_relatives(
    db: Db, incident_ids: Collection[int], device_ids: Collection[int], *, by_series: bool = False
) -> Sequence[Row]:
    """From where to where these devices measured the incidents' cases, and with which status.

    With `by_series` a row also has its `series_id`, and the `before` and `after` of its case.
    """
    given = {"incident_ids": list(incident_ids), "device_ids": list(device_ids)}
    return db.execute(_spans_of_relatives(db, by_series), given).all()


@built_once
def _spans_of_relatives(db: Db, by_series: bool) -> Query:
    changed, query = _of_relatives(db)
    query = query.join(trends, trends.c.series_id == _relative.c.id)
    query = query.add_columns(*trends.c["first_commit_id", "last_commit_id", "status"])
    if by_series:
        own = changes.alias("own")
        query = query.join(own, own.c.id == changed.c.change_id)
        query = query.add_columns(trends.c.series_id, *own.c["before", "after"])
    return query.distinct()
