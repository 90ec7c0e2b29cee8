"""Telling a change of code from a change of environment, where a device had both.

Compare never sets values of two epochs against each other. Here each epoch's own change is taken,
from its first commit in the range to its last. Their product is the code's change, and the rest is
the environment's.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from opwatch.analysis.means import mean_slowdown
from opwatch.analysis.model import Point
from opwatch.analysis.order import FirstParentLine
from opwatch.analysis.verdicts.controls import ratio
from opwatch.analysis.verdicts.judging import has_value
from opwatch.services.history import points
from opwatch.services.incidents.wording import environment_difference
from opwatch.store import changes, devices, incidents, series
from opwatch.store.changes import StoredChange
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.series import SeriesFilter
from opwatch_agent.wire import doubt, wording
from opwatch_agent.wire.answers import Difference, Series
from opwatch_agent.wire.overview import EnvironmentChange

# A suite may skip some commits, so this many are read at each end of an epoch.
_ENDS = 4
LINKED = "linked across a change of environment, whose own effect is left out"


@dataclass(frozen=True)
class LinkedRows:
    """A device's rows, with those that cross a change of environment filled in."""

    rows: list[Difference]
    # By series id, how many epochs its change was linked over.
    links: dict[int, int]
    change: EnvironmentChange | None = None


def link(
    db: Db,
    project: Project,
    line: FirstParentLine,
    device: devices.StoredDevice,
    span: tuple[int, int],
    rows: Sequence[Difference],
    quiet_ids: Collection[int],
) -> LinkedRows:
    """`span` has the positions of the device's base and head, in either order.

    The series of `quiet_ids` have no rows, because they are unchanged within one epoch.
    """
    first, last = sorted(span)
    by_epoch = defaultdict(list)
    for position in line.measured_by(device.id):
        if first <= position <= last:
            for device_id, epoch in line.graph[line.commits[position]].measured:
                if device_id == device.id:
                    by_epoch[epoch].append(position)
    if len(by_epoch) < 2:
        return LinkedRows(list(rows), {})
    ends = {at for positions in by_epoch.values() for at in positions[:_ENDS] + positions[-_ENDS:]}
    listed = series.search(db, project.id, SeriesFilter(device=device.name))
    wanted = [stored for stored in listed if stored.id not in quiet_ids]
    read = points.at(db, line, wanted, {device.id: ends})

    crossed = {row.series.id: row for row in rows}
    links, effects, epochs = {}, [], set()
    for stored in wanted:
        row = crossed.get(stored.id)
        good = [point for point in read[stored.id] if has_value(point) and point.value > 0]
        good = good if span[0] <= span[1] else good[::-1]
        if not good or good[0].position != span[0] or (row and row.base is not None):
            continue
        base = {"base": good[0].value, "base_commit": line.sha(span[0]), "base_status": "ok"}
        if row is None:
            row = Difference(
                series=stored.item, verdict="missing", reason="not measured at the head"
            )
        elif row.verdict == "new" and good[-1].position == span[1]:
            code = _code_ratio(good)
            base |= {"head": good[-1].value, "ratio": code, "reason": LINKED}
            base |= {"verdict": "inconclusive"}
            links[stored.id] = len({point.epoch for point in good})
            effects.append((stored.item, ratio(good[0].value * (code or 0), good[-1].value)))
            epochs.add((good[0].epoch, good[-1].epoch))
        crossed[stored.id] = row.model_copy(update=base)
    crossed |= _with_verdicts(db, line, span, [crossed[key] for key in links])
    for key in links:
        if doubt.is_doubtful(row := crossed[key]) and not row.muted:
            crossed[key] = row.model_copy(update={"doubtful": True})
    change = _environment_change(db, project, device.name, epochs, effects) if effects else None
    return LinkedRows(list(crossed.values()), links, change)


def _code_ratio(good: Sequence[Point]) -> float | None:
    """Each point is set against the last one of its own epoch. A new epoch carries the level on."""
    level = 0.0
    last: dict[str, tuple[float, float]] = {}
    for point in good:
        if point.epoch in last:
            level_then, log_then = last[point.epoch]
            level = level_then + math.log(point.value) - log_then
        last[point.epoch] = level, math.log(point.value)
    return math.exp(level) if abs(level) < 700 else None


def _with_verdicts(
    db: Db, line: FirstParentLine, span: tuple[int, int], linked: Sequence[Difference]
) -> dict[int, Difference]:
    """By series id, the rows whose change the analysis found within an epoch, with its incident."""
    first, last = sorted(span)
    rows = {row.series.id: row for row in linked if row.ratio}

    def is_worse(row: Difference) -> bool:
        return wording.is_worse(row.series, (row.ratio or 1) > 1)

    def explains(change: StoredChange) -> bool:
        happened = line.positions.get(change.commit_id, -1)
        undone = line.positions.get(change.recovered_in_id or 0, last + 1)
        got_worse = is_worse(rows[change.series_id]) == (span[0] < span[1])
        return (
            change.epoch == change.epoch_before
            and change.kind == ("regression" if got_worse else "improvement")
            and first < happened <= last < undone
        )

    # Of several changes in one series, the largest comes last and so wins.
    ordered = sorted(changes.of_series(db, rows), key=lambda change: change.severity)
    causes = {c.series_id: c.incident_id for c in ordered if c.incident_id and explains(c)}
    numbers = {stored.id: stored.number for stored in incidents.by_ids(db, causes.values())}
    return {
        key: rows[key].model_copy(
            update={
                "verdict": "regression" if is_worse(rows[key]) else "improvement",
                "incident": numbers.get(incident_id),
            }
        )
        for key, incident_id in causes.items()
    }


def _environment_change(
    db: Db,
    project: Project,
    device: str,
    epochs: Collection[tuple[str, str]],
    effects: Sequence[tuple[Series, float | None]],
) -> EnvironmentChange:
    facts = devices.epoch_environments(db, project.id, {key for pair in epochs for key in pair})
    words = {word for old, new in epochs for word in environment_difference(facts[old], facts[new])}
    mean = mean_slowdown(effects)
    return EnvironmentChange(device=device, difference=sorted(words), **mean._asdict())
