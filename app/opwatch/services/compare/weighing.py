"""Applying the policy and the acceptances to a judged row: whether it fails, and by which rule."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opwatch.analysis.model import Rule
from opwatch.analysis.verdicts.arrays import Floats, Ints
from opwatch.services.access import projects
from opwatch.services.policy import rules
from opwatch.services.policy.rules import EffectiveRule, Rulebook, values_of
from opwatch.store import series
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch_agent.wire import doubt, units, wording
from opwatch_agent.wire.answers import Difference

_FAULTS = ("wrong", "failed")
# A change of fewer standard deviations would have passed without the rule `smallest` too.
_NOISES = 2


def weigh(
    row: Difference, rulebook: Rulebook, accepted: Sequence[str], *, is_awaited: bool = False
) -> Difference:
    """With `is_awaited`, the device may yet report the series, so its absence is no loss."""
    rule = rulebook.resolve(row.series)
    if rule.mute:
        return row.model_copy(update={"muted": True, **_decided_by(rule, "mute")})
    if row.verdict in _FAULTS:
        is_new = row.verdict == "wrong" or row.base_status != "failed"
        return row.model_copy(update={"fails_gate": is_new})

    edits = _policy_edits(row, rule)
    if row.verdict == "unchanged" and not edits:
        return row
    regressed = row.verdict == "regression" and not row.series.control
    lost = doubt.is_lost(row) and not is_awaited
    fails = regressed or "fails_gate" in edits or (lost and rulebook.policy.gate.lost == "fail")
    doubtful = not fails and doubt.is_doubtful(row)
    if (fails or doubtful) and projects.matches(row.series, accepted):
        edits |= {"accepted": True, "fails_gate": False, "lost": lost}
    elif fails or doubtful or lost:
        edits |= {"fails_gate": fails, "doubtful": doubtful, "lost": lost}
    return row.model_copy(update=edits) if edits else row


def may_matter(rulebook: Rulebook, unit: str, distances: Floats) -> NDArray[np.bool_]:
    """Which unchanged series a ceiling could fail, or a summary mention, whatever their names.

    `distances` are the logarithms of the heads' changes.
    """
    least = min([doubt.DOUBTFUL_SHARE, *_bounds(rulebook, unit, "ceiling")])
    # The margin is for rounding.
    return distances >= 0.99 * math.log1p(least)


def may_pass_limit(rulebook: Rulebook, unit: str, signs: Ints, heads: Floats) -> NDArray[np.bool_]:
    """Which series are past the limit of any rule. `signs` are -1 where higher is better."""
    is_past = np.zeros(len(heads), np.bool_)
    for limit in _bounds(rulebook, unit, "limit"):
        is_past |= signs * (heads - limit) > 0
    return is_past


def smallest_changes(db: Db, project: Project, accepted: Sequence[str], ids: Ints) -> Floats:
    """For each series, the smallest change that counts. None does if it is muted or accepted."""
    rulebook = rules.of(project)
    if not (len(ids) and (accepted or rulebook.singles_out)):
        return np.full(len(ids), project.settings.smallest_change)
    smallest = {}
    for stored in series.by_ids(db, ids.tolist()):
        rule = rulebook.resolve(stored.item)
        is_excused = rule.mute or (accepted and projects.matches(stored.item, accepted))
        smallest[stored.id] = math.inf if is_excused else rule.smallest
    return np.array([smallest[key] for key in ids.tolist()])


def _bounds(rulebook: Rulebook, unit: str, key: str) -> set[float]:
    given = (values_of(rule, unit).get(key) for rule in rulebook.policy.rule)
    return {bound for bound in given if bound is not None}


def _policy_edits(row: Difference, rule: EffectiveRule) -> dict[str, Any]:
    if row.head is None or row.series.control or not rule.sources:
        return {}
    level = row.baseline.level if row.baseline else row.base
    if rule.limit is not None and _is_worse(row, rule.limit, row.head):
        limit = units.show(rule.limit, row.series.unit)
        reason = f"past the limit of {limit} in rule {rule.sources['limit'].number}"
        return {"fails_gate": True, "reason": reason, **_decided_by(rule, "limit")}
    if level is not None and _is_past_ceiling(row, level, rule):
        source = rule.sources["ceiling"]
        reason = f"past the ceiling of {source.document['ceiling']} in rule {source.number}"
        if level > 0 and row.head > 0:
            reason = f"{wording.change(row.head / level, row.series)} than the baseline, {reason}"
        edits = {"fails_gate": True, "verdict": "regression", "reason": reason}
        return edits | _decided_by(rule, "ceiling")
    if rule.smallest and level is not None and row.verdict == "unchanged":
        stands_out = abs(row.head - level) > _NOISES * (row.noise or 0)
        if stands_out and not _matters(row, rule, level, row.head):
            return _decided_by(rule, "smallest")
    return {}


def _is_worse(row: Difference, before: float, after: float) -> bool:
    # Converting units must not push a value that is on its limit past it.
    return wording.is_worse(row.series, after > before) and not math.isclose(after, before)


def _matters(row: Difference, rule: EffectiveRule, before: float, after: float) -> bool:
    return Rule(row.series.better or "lower", rule.smallest).matters(before, after)


def _is_past_ceiling(row: Difference, level: float, rule: EffectiveRule) -> bool:
    if rule.ceiling is None or row.implausible:
        return False

    def is_past(before: float | None, after: float | None) -> bool:
        if before is None or after is None or not _is_worse(row, before, after):
            return False
        worse = doubt.worsening(row.series, before, after)
        return doubt.reaches(worse, rule.ceiling or 0) and _matters(row, rule, before, after)

    # A slowdown that has just landed in the base is not this commit's.
    is_inherited = row.verdict in ("unchanged", "improvement") and is_past(level, row.base)
    return is_past(row.base if is_inherited else level, row.head)


def _decided_by(rule: EffectiveRule, key: str) -> dict[str, Any]:
    return {"rule": rule.sources[key].document} if key in rule.sources else {}
