"""What makes two results the same case, series or epoch. Stored keys depend on these rules."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import pydantic_core

from opwatch.store.projects import ProjectSettings
from opwatch_agent.wire import Scalar
from opwatch_agent.wire.run import EPOCH_KEYS
from opwatch_agent.wire.text import natural_key

MODEL = "model"
"""The fact of an epoch that comes from the device, and not from the environment."""

_NAME_FIELDS = ("suite", "name", "params", "version", "metric", "backend", "variant")
_LONGEST_REMEMBERED = 2**19
_LITERAL = re.compile(r"-?\d{1,18}(\.\d{1,20})?(e[-+]\d\d)?|true|false|null", re.ASCII)


class Identity(NamedTuple):
    """A series on some device. Its params are sorted, and their values are text."""

    suite: str
    name: str
    params: tuple[tuple[str, str], ...]
    version: str
    metric: str
    backend: str
    variant: str

    @classmethod
    def of(cls, result: Mapping[str, Any], settings: ProjectSettings) -> "Identity":
        """From a result's or a series' fields, under the project's rules for params."""
        defaults = settings.param_defaults
        params = sorted(
            (key, as_text(value))
            for key, value in result.get("params", {}).items()
            if key not in settings.ignored_params
            and not (key in defaults and as_text(defaults[key]) == as_text(value))
        )
        get = result.get
        return cls(
            get("suite", ""),
            result["name"],
            tuple(params),
            get("version", ""),
            get("metric", ""),
            get("backend", ""),
            get("variant", ""),
        )

    @property
    def key(self) -> str:
        return _key(self)

    @property
    def family(self) -> str:
        return _key(self._replace(metric=""))

    @property
    def case_key(self) -> str:
        return _key(self[:5])

    def case_columns(self) -> dict[str, Any]:
        params = ",".join(f"{key}={value}" for key, value in self.params)
        words = f"{self.suite}/{self.name}[{params}] {self.metric}".lower()
        return {
            "suite": self.suite,
            "name": self.name,
            "params": {key: _as_scalar(value) for key, value in self.params},
            "version": self.version,
            "metric": self.metric,
            "words": words,
            "sort_key": natural_key(words),
        }


def keys_of(results: Sequence[Mapping[str, Any]], settings: ProjectSettings) -> Sequence[str]:
    """Each result's `Identity.key`. Most runs repeat the names of an earlier one."""
    names = pydantic_core.to_json([list(map(result.get, _NAME_FIELDS)) for result in results])
    keys = _remembered_keys if len(names) < _LONGEST_REMEMBERED else _keys
    return keys(names, settings.model_dump_json(include={"ignored_params", "param_defaults"}))


def _keys(names: bytes, param_rules: str) -> Sequence[str]:
    settings = ProjectSettings.model_validate_json(param_rules)
    fields = (zip(_NAME_FIELDS, values, strict=True) for values in json.loads(names))
    return [
        Identity.of({name: value for name, value in own if value}, settings).key for own in fields
    ]


_remembered_keys = lru_cache(maxsize=16)(_keys)


def environment_facts(environment: Mapping[str, Scalar]) -> dict[str, str]:
    """The part of an environment that belongs to its epoch."""
    return {
        key: as_text(environment[key]) for key in EPOCH_KEYS if environment.get(key) is not None
    }


def epoch_key(facts: Mapping[str, str]) -> str:
    return digest(dict(facts))[:12]


def digest(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), check_circular=False)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


_key = lru_cache(maxsize=4096)(digest)


def as_text(value: Scalar) -> str:
    """One spelling for 8, 8.0 and "8"."""
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if type(value) is int else json.dumps(value)


def _as_scalar(text: str) -> Scalar:
    """The number or flag that is spelled so, if any, so that a case does not depend on who first
    sent it."""
    if _LITERAL.fullmatch(text) and not re.match(r"-?0\d", text):
        value: Scalar = json.loads(text)
        if as_text(value) == text:
            return value
    return text
