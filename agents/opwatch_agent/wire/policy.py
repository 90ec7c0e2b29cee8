"""A project's policy: what doubt and lost cases do to the gate, and rules for series by pattern."""

import math
import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    PlainValidator,
    SerializerFunctionWrapHandler,
    model_serializer,
)

from opwatch_agent.wire import units
from opwatch_agent.wire.fields import LARGEST_NUMBER, Document, Facts, Key, Scalar, Text

NONE = "none"
"""As a ceiling or a limit, it lifts the one that an earlier rule set."""
MOST_RULES = 1000

_QUANTITY = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*([^\W\d_].*|[%/].*|1/s|)")


def parse_quantity(text: str) -> tuple[float, str]:
    """A value in its base unit, and that unit: (0.002, "s") for "2 ms"."""
    if parts := _QUANTITY.fullmatch(text):
        unit = units.parse(parts[2])
        if abs(value := unit.to_base(float(parts[1]))) <= LARGEST_NUMBER:
            return value, unit.base
    raise ValueError('must be a number with a unit, such as "2 ms" or "1.5 GiB"')


def parse_share(text: str) -> float:
    """0.25 for "25%". A bare number is refused, because 3 could mean 3% or three times."""
    parts = _QUANTITY.fullmatch(text)
    if parts and parts[2].strip() == "%" and 0 <= float(parts[1]) < math.inf:
        return float(parts[1]) / 100
    raise ValueError('must be a percentage of 0 or more, in quotes, such as "25%"')


def _percentage(value: Any) -> str:
    parse_share(str(value))
    return str(value)


Percentage = Annotated[str, PlainValidator(_percentage, json_schema_input_type=str)]


def _ceiling(value: Any) -> str:
    return NONE if value == NONE else _percentage(value)


def _limit(value: Any) -> str:
    if value != NONE:
        parse_quantity(str(value))
    return str(value)


def _without_null(params: dict[str, Scalar]) -> dict[str, Scalar]:
    if None in params.values():
        raise ValueError('must not hold null, which TOML lacks: write "null"')
    return params


class _Sparse(Document):
    """A key that is not set is left out, as it is in the file."""

    @model_serializer(mode="wrap")
    def _without_nulls(self, serialize: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        # A return annotation would replace the model's fields in the OpenAPI document.
        return {key: value for key, value in serialize(self).items() if value is not None}


class Match(_Sparse):
    """A series matches if all of these do. Only `*` and `?` are wildcards."""

    suite: Text | None = None
    name: Text | None = None
    metric: Text | None = None
    device: Text | None = None
    backend: Text | None = None
    variant: Text | None = None
    params: Annotated[Facts, AfterValidator(_without_null)] | None = None
    """Values that the case's params must have."""


class PolicyRule(_Sparse):
    match: Match | None = None
    """Without it, the rule is for every series."""
    ceiling: Annotated[str, PlainValidator(_ceiling, json_schema_input_type=str)] | None = None
    """This much worse than the baseline fails, whatever the noise: "25%"."""
    smallest: Percentage | None = None
    """A smaller change never fails: "3%"."""
    limit: Annotated[str, PlainValidator(_limit, json_schema_input_type=str)] | None = None
    """A worse value fails, with or without a baseline: "2 ms". It is for series in such a unit."""
    owner: Key | None = None
    mute: bool | None = None
    """The series opens no incident and never fails the gate."""


class GatePolicy(Document):
    doubt: Literal["pass", "hold"] = "pass"
    """With `hold`, a doubtful row makes the verdict `pending`."""
    lost: Literal["pass", "fail"] = "pass"
    """With `fail`, a case that the base measured must be measured at the head."""


class Policy(Document):
    gate: GatePolicy = GatePolicy()
    rule: list[PolicyRule] = Field(default_factory=list, max_length=MOST_RULES)
    """Later rules override earlier ones, key by key."""


class PolicyReceipt(Policy):
    warnings: list[str] = Field(default_factory=list)
    """What is valid, but has no effect on the project's series so far."""
