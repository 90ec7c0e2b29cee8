"""What readers find in files: results with their runs, and notes on what was left out."""

import math
import sys
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal

from pydantic import Field, ValidationError

from opwatch.errors import TooLarge
from opwatch_agent.wire import Better, Commit, Device, Result, Run, units
from opwatch_agent.wire.fields import Segment
from opwatch_agent.wire.text import printable

_MOST_WARNINGS = 1000
_LONGEST_MESSAGE = 400
_NEVER_NEGATIVE = ("time", "rate", "bandwidth", "compute")

# How much a file knows by itself: only results, opwatch's whole runs, or a project's past.
Scope = Literal["results", "runs", "history"]


class Draft(Run):
    """A run as far as a file knows it."""

    project: Segment | None = None  # type: ignore[assignment]
    commit: Commit | None = None  # type: ignore[assignment]
    device: Device | None = None  # type: ignore[assignment]
    results: list[Result] = Field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Row:
    """One result, and the run that it belongs to."""

    scope: Scope
    run: Draft
    slot: str
    """Where the card sits, such as CUDA1. It only tells a file's devices apart."""
    batch: int
    """Rows of different batches never share a run."""
    result: Result
    number: int
    """Its place among the rows of the input."""


@dataclass
class AboutProject:
    """What a file says beside its runs. It is no part of them, so their ids do not depend on it."""

    repository_url: str = ""
    commit_times: dict[str, datetime] = field(default_factory=dict)


class _Plain:
    pass


@dataclass
class Collector:
    """Collects the rows of one file, or of all the files in one folder."""

    better: Better | None = None
    """The user's direction for units that imply none."""
    backend: str | None = None
    """The backend that the user says ran the results."""
    unit: str | None = None
    """The user's unit for values whose file names none."""
    is_for_processor: bool = False
    """The results are meant to be the processor's, even if their tool could use a card."""
    most_results: float = math.inf
    path: str = ""
    """The file being read, where there are several."""
    line: int = 0
    scope: Scope = "results"
    rows: list[Row] = field(default_factory=list)
    former_rows: dict[int, Row | None] = field(default_factory=dict)
    """By number, the rows that opwatch 0.1 read otherwise, or left out."""
    about: AboutProject = field(default_factory=AboutProject)
    _warnings: dict[str, None] = field(default_factory=dict)
    _unlisted: int = 0
    _batch: int = 0
    _shared: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def warnings(self) -> list[str]:
        more = [f"and {self._unlisted:,} more warnings"] if self._unlisted else []
        return [*self._warnings, *more]

    def warn(self, message: str, line: int = 0) -> None:
        place = ", ".join(part for part in (self.path, f"line {line}" if line else "") if part)
        if len(self._warnings) >= _MOST_WARNINGS:
            self._unlisted += 1
        else:
            self._warnings[brief(f"{place}: {message}" if place else message)] = None

    def leave_out(self, line: int, reason: str) -> None:
        self.warn(f"left out: {reason}", line)

    def warn_of_shared_name(self, name: str) -> None:
        self.warn(
            f"{name!r:.150} stands more than once at one commit, and counts as reruns of one "
            "benchmark. If several benchmarks have that name, one can hide the other's "
            "regression: give them different names or params."
        )

    @contextmanager
    def at(self, line: int, name: str = "") -> Iterator[None]:
        """Read the record on a line. A ValueError leaves out that record alone."""
        self.line = line
        try:
            yield
        except ValueError as error:
            self.leave_out(line, f"{name!r:.200}: {explain(error)}" if name else explain(error))

    @contextmanager
    def formerly(self) -> Iterator["Collector"]:
        """Takes what opwatch 0.1 made of the row that was added last, which may be nothing.

        A reader that changes what a file becomes must say so here. Otherwise the file would be
        stored a second time, and its series would not continue.
        """
        former, row = Collector(better=self.better, scope=self.scope), self.rows[-1]
        with suppress(ValueError):
            yield former
        if not former.rows:
            self.former_rows[row.number] = None
        elif (read := replace(former.rows[0], batch=row.batch, number=row.number)) != row:
            self.former_rows[row.number] = read

    def formerly_left_out(self) -> None:
        self.former_rows[self.rows[-1].number] = None

    def check_count(self, results: int) -> None:
        if results > self.most_results:
            raise TooLarge(
                f"the input has over {self.most_results:,} results. "
                "Split it, or run `opwatch import` on the server."
            )

    def start_run(self) -> None:
        """What follows is another run, even on the same commit and device."""
        self._batch += 1

    def add(self, run: Draft, slot: str = "", /, **fields: Any) -> None:
        """Add a result, given as the fields of `Result`. None stands for unknown."""
        self.check_count(len(self.rows) + 1)
        fields = {key: value for key, value in fields.items() if value is not None}
        if "details" in fields and self.scope != "runs":
            fields["details"] = {
                key: value for key, value in fields["details"].items() if _is_fact(value)
            }
        # What is empty is left out, so that a run's document says only what its file does.
        for key in ("params", "details"):
            if fields.get(key) == {}:
                del fields[key]
        if not 0 <= fields.get("deviation", 0) < math.inf:
            del fields["deviation"]
        # MB and Mb differ, but a time means the same in any letter case.
        if self.scope != "runs" and units.parse(fields.get("unit", "").lower()).base == "s":
            fields["unit"] = fields["unit"].lower()
        unit = units.parse(fields.get("unit", ""))
        _set_placeholder_aside(fields, unit)
        if unit.base and not unit.better and "better" not in fields:
            fields["better"] = self.better or "lower"
            if not self.better:
                self.warn(
                    f"the unit {unit.base!r} implies no direction, so lower counts as better. "
                    "If higher is, pass --better higher."
                )
        result = self.compacted(Result(**fields))
        self.rows.append(Row(self.scope, run, slot, self._batch, result, len(self.rows)))

    def compacted(self, result: Result) -> Result:
        """A new result, made to share its equal parts with earlier ones. That halves its memory."""
        # Unlike pydantic's dicts, those of a plain class's instances share their keys.
        fields = vars(_Plain())
        for name, value in vars(result).items():
            if type(value) is str:
                value = sys.intern(value)
            elif type(value) is dict:
                value = self._shared.setdefault(repr(value), value)
            fields[name] = value
        object.__setattr__(result, "__dict__", fields)
        given = self._shared.setdefault(frozenset(result.model_fields_set), result.model_fields_set)
        object.__setattr__(result, "__pydantic_fields_set__", given)
        return result


def _is_fact(value: object) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, str | int) and value != ""


def _set_placeholder_aside(fields: dict[str, Any], unit: units.Unit) -> None:
    """Tools write NaN, or a negative time or rate, where they have no value."""
    least = 0 if unit.metric in _NEVER_NEGATIVE else -math.inf

    def measured(number: float) -> bool:
        return math.isfinite(number) and number >= least

    samples = fields.get("samples", [])
    if not all(map(measured, samples)):
        del fields["samples"]
    numbers = [fields["value"]] if "value" in fields else samples
    placeholder = next((number for number in numbers if not measured(number)), None)
    if placeholder is None:
        return
    for key in ("value", "samples", "deviation", "repetitions"):
        fields.pop(key, None)
    if fields.get("status", "ok") == "ok":
        fields.update(status="skipped", message=f"the file has {placeholder:g} in place of a value")


def explain(error: ValueError) -> str:
    """The cause of a record's refusal, in one line."""
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors(include_url=False)[0]
    message = first["msg"].removeprefix("Value error, ")
    if first["type"] == "string_unicode" or "valid Unicode" in message:
        message = "holds bytes that are not UTF-8. Save the file as UTF-8."
    elif first["type"] == "model_type":
        message = "must be an object"
    name = ".".join(map(str, first["loc"]))
    if first["type"] == "missing":
        return f"`{name}` is missing"
    return f"`{name}`: {message}" if name else message


def brief(message: str) -> str:
    """A message that quotes a file, made safe for a terminal or a JSON answer."""
    return printable(message[:_LONGEST_MESSAGE]) + "…" * (len(message) > _LONGEST_MESSAGE)
