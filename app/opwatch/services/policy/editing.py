"""Setting a project's policy, and checking it against the project's series."""

from dataclasses import dataclass, field
from typing import Any

from opwatch.services.access.projects import did_you_mean
from opwatch.services.policy import rules
from opwatch.services.policy.rules import Rulebook
from opwatch.store import backlog, projects, series
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.series import SeriesFilter
from opwatch_agent.wire.answers import Answer, Series
from opwatch_agent.wire.policy import GatePolicy, Policy, PolicyReceipt, PolicyRule

_MOST_HINTS = 10


class RuleReview(Answer):
    number: int
    rule: dict[str, Any]
    series: int
    """How many series it matches."""
    warning: str | None


class PolicyReview(Answer):
    gate: GatePolicy
    rules: list[RuleReview]


@dataclass
class _Reach:
    series: int = 0
    units: set[str] = field(default_factory=set)
    # For how many of them the rule's ceiling is below the smallest change that matters.
    overruled: int = 0


def replace(db: Db, project: Project, policy: Policy) -> PolicyReceipt:
    """The caller has revised the project. Series whose incidents may change are analysed again."""
    every = _series_of(db, project)
    before = rules.of(project)
    after = rules.of(projects.save_policy(db, project, policy))
    changed = [
        item.id for item in every if _for_analysis(before, item) != _for_analysis(after, item)
    ]
    backlog.enqueue(db, project, changed)
    warnings = [
        f"rule {review.number} {review.warning}"
        for review in _reviews(after, every)
        if review.warning
    ]
    return PolicyReceipt(gate=policy.gate, rule=policy.rule, warnings=warnings)


def review(db: Db, project: Project) -> PolicyReview:
    rulebook = rules.of(project)
    every = _series_of(db, project) if rulebook.policy.rule else []
    return PolicyReview(gate=rulebook.policy.gate, rules=_reviews(rulebook, every))


def rename_device(db: Db, project: Project, old: str, new: str) -> None:
    """A rule that names the device without a wildcard follows it."""
    policy = rules.of(project).policy.model_dump()
    for rule in policy["rule"]:
        if rule.get("match", {}).get("device") == old:
            rule["match"]["device"] = new
    projects.save_policy(db, project, Policy.model_validate(policy))


def _series_of(db: Db, project: Project) -> list[Series]:
    return [stored.item for stored in series.search(db, project.id, SeriesFilter())]


def _for_analysis(rulebook: Rulebook, item: Series) -> tuple[bool, float, str | None]:
    rule = rulebook.resolve(item)
    return rule.mute, rule.smallest, rule.owner


def _reviews(rulebook: Rulebook, every: list[Series]) -> list[RuleReview]:
    reaches = [_Reach() for _ in rulebook.policy.rule]
    for item in every:
        for index in rulebook.matching(item):
            reaches[index].series += 1
            reaches[index].units.add(item.unit)
        effective = rulebook.resolve(item)
        if effective.ceiling is not None and effective.ceiling < effective.smallest:
            reaches[effective.sources["ceiling"].number - 1].overruled += 1
    reviews, hints = [], 0
    for number, (rule, reach) in enumerate(zip(rulebook.policy.rule, reaches, strict=True), 1):
        hints += not reach.series
        warning = _warning(rule, reach, every if hints <= _MOST_HINTS else [])
        reviews.append(
            RuleReview(number=number, rule=rule.model_dump(), series=reach.series, warning=warning)
        )
    return reviews


def _warning(rule: PolicyRule, reach: _Reach, every: list[Series]) -> str | None:
    """`every` are the series among which a misspelt pattern's nearest name is sought."""
    if not reach.series:
        patterns = rule.match.model_dump() if rule.match else {}
        given = ", ".join(
            f"{key} = {pattern!r}{_hint(key, pattern, every)}" for key, pattern in patterns.items()
        )
        return f"matches no series: {given or 'the project has none yet'}"
    if not rule.model_dump(exclude={"match"}):
        return "sets nothing"
    if rule.limit and not any("limit" in rules.values_of(rule, unit) for unit in reach.units):
        units = ", ".join(sorted(unit or "no unit" for unit in reach.units))
        return f"has the limit {rule.limit!r}, which fits none of its series. They are in: {units}"
    if reach.overruled:
        return (
            f"has the ceiling {rule.ceiling!r}, but for {reach.overruled:,} series "
            "the smallest change that matters is larger, and it wins"
        )
    return None


def _hint(key: str, pattern: str, every: list[Series]) -> str:
    if key == "params":
        return ""
    known = sorted({getattr(item, key) for item in every})
    return "" if any(rules.fits(name, pattern) for name in known) else did_you_mean(pattern, known)
