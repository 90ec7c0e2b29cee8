"""A policy as the TOML file that a team keeps in its repository."""

from pathlib import Path

import tomlkit
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from opwatch_agent import toml_files
from opwatch_agent.errors import AgentError
from opwatch_agent.wire.policy import GatePolicy, Match, Policy, PolicyRule

_TABLES: dict[tuple[str, ...], type[BaseModel]] = {
    (): Policy,
    ("gate",): GatePolicy,
    ("rule",): PolicyRule,
    ("rule", "match"): Match,
}


def read(path: Path) -> Policy:
    """Every mistake is given with its key."""
    try:
        return Policy.model_validate(toml_files.read(path))
    except ValidationError as error:
        mistakes = (f"{path}: {_explain(details)}" for details in error.errors())
        raise AgentError("\n".join(mistakes)) from None


def as_toml(policy: Policy) -> str:
    document = policy.model_dump(mode="json", exclude=None if policy.rule else {"rule"})
    for rule in document.get("rule", ()):
        if "match" in rule:
            inline = tomlkit.inline_table()
            inline.update(rule["match"])
            rule["match"] = inline
    return tomlkit.dumps(document)


def _explain(details: ErrorDetails) -> str:
    keys = tuple(part for part in details["loc"] if isinstance(part, str))
    message = details["msg"].removeprefix("Value error, ")
    if details["type"] == "extra_forbidden":
        message = toml_files.unknown_key(keys[-1], _TABLES[keys[:-1]])
    elif details["type"] == "list_type":
        message = "write each rule as [[rule]], with two brackets"
    elif details["type"] == "model_type":
        message = f"must be a table with the keys {', '.join(_TABLES[keys].model_fields)}"
    if numbers := [part + 1 for part in details["loc"] if isinstance(part, int)]:
        return ": ".join(filter(None, [f"rule {numbers[0]}", ".".join(keys[1:]), message]))
    return f"{'.'.join(keys)}: {message}"
