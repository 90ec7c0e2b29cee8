"""Finding the incident that holds the change which a row of a comparison shows."""

from collections.abc import Mapping

from opwatch.analysis import order
from opwatch.analysis.order import FirstParentLine
from opwatch.store import changes, incidents
from opwatch.store.changes import StoredChange
from opwatch.store.database import Db
from opwatch_agent.wire import wording
from opwatch_agent.wire.answers import Difference

_FAULT_KINDS = {"wrong": "wrong_result", "failed": "failure"}


def linked(
    db: Db, trunk: FirstParentLine, base_id: int, head_id: int, rows: Mapping[int, Difference]
) -> dict[int, Difference]:
    """By series id, the rows whose change lies between the commits on the default branch."""
    base, head = (joins_at(trunk, commit_id) for commit_id in (base_id, head_id))
    kinds = {key: kind for key, row in rows.items() if (kind := _kind(row, is_forward=base < head))}
    if base == head or not kinds:
        return {}
    older, newer = sorted((base, head))

    def stands_between(change: StoredChange) -> bool:
        happened = trunk.positions.get(change.commit_id, -1)
        undone = trunk.positions.get(change.recovered_in_id or 0, newer + 1)
        return older < happened <= newer < undone

    # Of several changes in one series, the largest comes last and so wins.
    incident_ids = {
        change.series_id: change.incident_id
        for change in sorted(changes.of_series(db, kinds), key=lambda change: change.severity)
        if change.incident_id and change.kind == kinds[change.series_id] and stands_between(change)
    }
    numbers = {
        incident.id: incident.number for incident in incidents.by_ids(db, incident_ids.values())
    }
    return {
        key: rows[key].model_copy(update={"incident": numbers[incident_id]})
        for key, incident_id in incident_ids.items()
        if incident_id in numbers
    }


def joins_at(trunk: FirstParentLine, commit_id: int) -> int:
    """The position of a commit on the default branch, or else of its merge base, or else -1."""
    if commit_id in trunk.positions:
        return trunk.positions[commit_id]
    position = order.merge_base(trunk, commit_id)
    return -1 if position is None else position


def _kind(row: Difference, *, is_forward: bool) -> str | None:
    """The kind of change that the row shows, read from the older commit to the newer."""
    if row.verdict in _FAULT_KINDS:
        return _FAULT_KINDS[row.verdict] if is_forward else None
    if row.verdict == "unchanged" or row.base is None or row.head is None:
        return None
    has_risen = row.judged_ratio > 1 if row.judged_ratio else row.head > row.base
    is_worse = wording.is_worse(row.series, has_risen)
    return "regression" if is_worse == is_forward else "improvement"
