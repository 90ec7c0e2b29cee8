"""What a project's rules say about one series: `of(project).resolve(series)`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from opwatch.services.access import projects
from opwatch.store.projects import MUTES, Project
from opwatch_agent.wire.answers import Series
from opwatch_agent.wire.policy import NONE, Policy, PolicyRule, parse_quantity, parse_share
from opwatch_agent.wire.run import Scalar
from opwatch_agent.wire.triage import Mute

_FIELDS = ("suite", "name", "metric", "device", "backend", "variant")


class Source(NamedTuple):
    """The policy's rule that set a key."""

    # Counted from 1, in the order of the file.
    number: int
    document: dict[str, Any]


@dataclass(frozen=True)
class EffectiveRule:
    """All that holds for one series. Changes are shares, and the limit is in the series' unit."""

    mute: bool = False
    smallest: float = 0.0
    ceiling: float | None = None
    limit: float | None = None
    owner: str | None = None
    # By key. A key that the project's settings gave has no source.
    sources: Mapping[str, Source] = field(default_factory=dict)


class Rulebook:
    """A policy, after what acts as first rules: `muted`, `smallest_change` and incidents' mutes.

    A set of rules is an integer with a bit for each. Series share their names and devices, so
    each distinct value is matched once, and each distinct set of rules is merged once.
    """

    def __init__(
        self,
        policy: Policy,
        muted: tuple[str, ...] = (),
        smallest: float = 0.0,
        mutes: Sequence[Mute] = (),
    ) -> None:
        self.policy = policy
        self.mutes = mutes
        self._muted_names = {mute.name for mute in mutes}
        # A series without a metric holds the failures of every metric.
        self._muted_cases = {
            (*case_key(mute)[:-1], metric) for mute in mutes for metric in (mute.metric, "")
        }
        self._muted = muted
        self._smallest = smallest
        self._documents = [rule.model_dump(mode="json") for rule in policy.rule]
        self._matches = [document.get("match", {}) for document in self._documents]
        self._uses_params = any("params" in match for match in self._matches)
        # Whether some series may be muted, or have a smallest change of their own.
        self.singles_out = bool(muted or mutes) or any(r.mute or r.smallest for r in policy.rule)
        self._by_value: dict[tuple[str, str], int] = {}
        self._merged: dict[tuple[int, str, bool], EffectiveRule] = {}

    def resolve(self, series: Series) -> EffectiveRule:
        muted = bool(self._muted) and projects.matches(series, self._muted)
        muted |= series.name in self._muted_names and case_key(series) in self._muted_cases
        key = self._rule_set(series), series.unit, muted
        if key not in self._merged:
            self._merged[key] = self._merge(*key)
        return self._merged[key]

    def matching(self, series: Series) -> Iterator[int]:
        """The indexes in `policy.rule` of the rules that match the series."""
        return _indexes(self._rule_set(series))

    def _rule_set(self, series: Series) -> int:
        rules = (1 << len(self._matches)) - 1
        for name in _FIELDS if rules else ():
            rules &= self._allowing(name, getattr(series, name))
        for index in _indexes(rules) if self._uses_params else ():
            if not _has_params(series, self._matches[index].get("params", {})):
                rules ^= 1 << index
        return rules

    def _allowing(self, name: str, value: str) -> int:
        if (name, value) not in self._by_value:
            self._by_value[name, value] = sum(
                1 << index
                for index, match in enumerate(self._matches)
                if name not in match or fits(value, match[name])
            )
        return self._by_value[name, value]

    def _merge(self, rules: int, unit: str, muted: bool) -> EffectiveRule:
        values: dict[str, Any] = {"mute": muted, "smallest": self._smallest}
        sources: dict[str, Source] = {}
        for index in _indexes(rules):
            given = values_of(self.policy.rule[index], unit)
            values |= given
            sources |= dict.fromkeys(given, Source(index + 1, self._documents[index]))
        return EffectiveRule(**values, sources=sources)


def of(project: Project) -> Rulebook:
    """It is built once for each policy, so calling this for every series is cheap."""
    settings = project.settings
    return _rulebook(
        project.policy_json, tuple(settings.muted), settings.smallest_change, project.mutes_json
    )


@lru_cache(maxsize=64)
def _rulebook(
    policy_json: str | None, muted: tuple[str, ...], smallest: float, mutes_json: str | None
) -> Rulebook:
    mutes = MUTES.validate_json(mutes_json or "[]")
    return Rulebook(Policy.model_validate_json(policy_json or "{}"), muted, smallest, mutes)


def case_key(case: Series | Mute) -> tuple[str, str, str, str]:
    """What a mute and the series that it covers share."""
    return case.suite, case.name, json.dumps(case.params, sort_keys=True), case.metric


def values_of(rule: PolicyRule, unit: str) -> dict[str, Any]:
    """The fields of `EffectiveRule` that a rule sets for a series in this unit."""
    values = rule.model_dump(include={"mute", "owner"})
    if rule.smallest:
        values["smallest"] = parse_share(rule.smallest)
    if rule.ceiling:
        values["ceiling"] = None if rule.ceiling == NONE else parse_share(rule.ceiling)
    if rule.limit == NONE:
        values["limit"] = None
    elif rule.limit:
        limit, limit_unit = parse_quantity(rule.limit)
        if limit_unit == unit:
            values["limit"] = limit
    return values


def _indexes(rules: int) -> Iterator[int]:
    while rules:
        lowest = rules & -rules
        yield lowest.bit_length() - 1
        rules ^= lowest


def fits(value: str, pattern: str) -> bool:
    # Brackets are no wildcards, because many tools put them in names.
    return fnmatchcase(value, pattern.replace("[", "[[]"))


def _has_params(series: Series, wanted: Mapping[str, Scalar]) -> bool:
    return all(
        name in series.params and fits(_as_text(series.params[name]), _as_text(value))
        for name, value in wanted.items()
    )


def _as_text(value: Scalar) -> str:
    """Tools disagree on whether 4096 is a number or text, so a policy need not know."""
    return value if isinstance(value, str) else json.dumps(value)
