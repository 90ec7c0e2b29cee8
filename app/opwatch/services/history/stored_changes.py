"""What the analysis needs from stored rows: a change's positions, and a series' rule."""

from opwatch.analysis.changes.ranges import suspects
from opwatch.analysis.model import Change, Rule
from opwatch.analysis.order import FirstParentLine
from opwatch.services.policy import rules
from opwatch.store.changes import StoredChange
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Series


def rule_for(project: Project, series: Series) -> Rule:
    smallest = rules.of(project).resolve(series).smallest
    return Rule(series.better or "lower", smallest, series.unit == "s")


def located(line: FirstParentLine, stored: StoredChange) -> Change | None:
    """A stored change in the line's positions, or None if it has left the line."""
    at = line.positions
    if not at.keys() >= {stored.commit_id, stored.first_bad_id, stored.last_good_id} - {None}:
        return None
    return Change(
        stored.kind,
        at[stored.commit_id],
        None if stored.last_good_id is None else at[stored.last_good_id],
        at[stored.first_bad_id],
        stored.epoch,
        stored.epoch_before,
        stored.confirmed,
        stored.before,
        stored.after,
        stored.noise,
        stored.same_build,
        stored.gradual,
    )


def suspects_on(line: FirstParentLine, last_good_id: int | None, first_bad_id: int | None) -> range:
    """The positions of a stored range's suspects, which are none if it has left the line."""
    first_bad = line.positions.get(first_bad_id or 0)
    if first_bad is None:
        return range(0)
    return suspects(line.positions.get(last_good_id or 0), first_bad)
