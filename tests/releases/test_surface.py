"""Nothing that a release offered is removed or narrowed."""

import json
from pathlib import Path
from typing import Literal

import pytest
from pydantic import Field, create_model

from opwatch.cli import serve
from opwatch_agent import Client
from opwatch_agent.wire import answers
from support.surface import product, python_api, record, schemas
from support.surface.breaks import breaks

LITERALS = json.loads(Path(__file__).with_name("0.1").joinpath("wire_literals.json").read_text())


def test_everything_in_the_record_is_still_offered():
    assert breaks(record.read(), product.describe()) == []


def test_no_literal_of_the_first_release_has_a_new_value():
    """Its agent refuses a whole answer over one value that it does not know."""
    current = python_api.wire_literals()
    assert {name: current.get(name) for name in LITERALS} == LITERALS


def test_a_new_value_of_a_literal_is_seen(monkeypatch):
    gate = create_model("Gate", verdict=(Literal["pass", "waived"] | None, ...))
    monkeypatch.setattr(answers, "Gate", gate)
    assert python_api.wire_literals()["Gate.verdict"] == ["pass", "waived"]


@pytest.mark.slow
def test_breaks_in_the_real_code_are_seen_and_cannot_be_refreshed_away(monkeypatch):
    def gate(self, project: str, head: str, device: str) -> answers.Gate: ...

    def serve_without_options() -> None: ...

    monkeypatch.setattr(Client, "gate", gate)
    monkeypatch.setattr(serve, "serve", serve_without_options)
    before = record.read()
    with pytest.raises(SystemExit) as refusal:
        record.refresh()
    assert {
        "opwatch_agent.Client > gate > base: was removed",
        "opwatch_agent.Client > gate > device: is new and required",
        "opwatch serve > --host: was removed",
    } <= set(refusal.value.code.splitlines())
    assert record.read() == before


def described(flow, field):
    model = create_model("Model", **({"x": field} if field else {}))
    return dict(schemas.model_entries("model", model, flow))


@pytest.mark.parametrize(
    ("flow", "old", "new", "problem"),
    [
        ("out", (int, ...), None, "was removed"),
        ("out", (int, ...), (int | None, ...), "may now be null"),
        ("out", (int, ...), (float, ...), "may now be number"),
        ("out", (list[int], ...), (list[str], ...), "may now be string"),
        ("in", None, (int, ...), "is new and required"),
        ("in", (int, 1), (int, ...), "has become required"),
        ("in", (int, 1), (int, 2), "has the default 2 instead of 1"),
        ("in", (int | None, None), (int, None), "no longer takes null"),
        ("in", (str, ...), (int, ...), "no longer takes string"),
        ("in", (str, ...), (Literal["a"], ...), "now takes only ['a']"),
        ("in", (Literal["a", "b"], ...), (Literal["a"], ...), "has lost the values ['b']"),
        ("in", (int, Field(le=9)), (int, Field(le=8)), "has the maximum 8 instead of 9"),
        ("in", (int, ...), (int, Field(ge=1)), "has the minimum 1 instead of None"),
        ("out", None, (int, ...), None),
        ("out", (int | None, ...), (int, ...), None),
        ("in", None, (int, 0), None),
        ("in", (int, ...), (float | None, 3), None),
        ("in", (Literal["a"], ...), (Literal["a", "b"], ...), None),
        ("in", (int, Field(le=9)), (int, Field(le=10)), None),
    ],
)
def test_narrowing_is_a_break_and_widening_is_not(flow, old, new, problem):
    problems = breaks(described(flow, old), described(flow, new))
    assert [text.partition(": ")[2] for text in problems][:1] == ([problem] if problem else [])
