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
    rules = tomlkit.aot()
    for rule in policy.rule:
        table = tomlkit.table()
        if rule.match:
            table["match"] = match = tomlkit.inline_table()
            match.update(rule.match.model_dump())
        table.update(rule.model_dump(exclude={"match"}))
        rules.append(table)
    # An empty `rule = []` would forbid adding [[rule]] to the file.
    return tomlkit.dumps({"gate": policy.gate.model_dump()} | ({"rule": rules} if rules else {}))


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
