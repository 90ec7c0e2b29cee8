"""github-action-benchmark: a whole history in data.js, and the custom JSON of a single run."""

import re
from collections import Counter
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from opwatch.importers import values
from opwatch.importers.formats.google_benchmark import is_aggregate
from opwatch.importers.jsontext import Record
from opwatch.importers.rows import Collector, Draft
from opwatch.importers.source import Format, Source, whole
from opwatch_agent.wire import Better, units

_STATED: dict[str, Better] = {"customBiggerIsBetter": "higher", "customSmallerIsBetter": "lower"}
_RATE_TOOLS = ("pytest", "benchmarkjs")
_RANGE = re.compile(r"(?:±|\+/?-|stddev:)?\s*+([0-9.eE+-]++)\s*+(%?)")


class _Person(BaseModel):
    name: str | None = None


class _Commit(BaseModel):
    id: str
    message: str | None = None
    author: _Person | None = None


class _Entry(BaseModel):
    commit: _Commit
    date: float
    tool: str = ""
    benches: list[Any]


class _Bench(BaseModel):
    name: str
    value: float | None
    unit: str
    range: str | float | None = None
    extra: Any = None


def _is_history(source: Source) -> bool:
    return any(isinstance(record.get("entries"), Record) for record in source.json.records)


def _recognises(source: Source) -> bool:
    return _is_history(source) or source.has_json("name", "value", "unit")


def _read(source: Source, collector: Collector) -> None:
    if not _is_history(source):
        benches = source.documents(collector, "name", "value", "unit")
        _add_benches(list(whole(benches, collector)), Draft(), "", "", collector)
        return
    collector.scope = "history"
    for document in source.documents(collector, "entries"):
        suites = document["entries"]
        for suite, entries in suites.items() if isinstance(suites, Record) else [("", None)]:
            for record in whole(entries if isinstance(entries, list) else [entries], collector):
                with collector.at(record.line):
                    _add_entry(record, suite, collector)


def _add_entry(record: Record, suite: str, collector: Collector) -> None:
    entry = _Entry.model_validate(record)
    # The commit's own time is left out: for a pull request it can be weeks off, and would
    # put the commit in the wrong place. The time of recording orders the history instead.
    commit = values.commit(
        entry.commit.id,
        subject=(entry.commit.message or "").strip().partition("\n")[0].strip(),
        author=entry.commit.author and values.without_address(entry.commit.author.name),
    )
    run = Draft(commit=commit, started_at=values.from_milliseconds(entry.date))
    collector.start_run()
    _add_benches(
        list(whole(entry.benches, collector, record.line)), run, suite, entry.tool, collector
    )


def _add_benches(
    records: list[Record], run: Draft, suite: str, tool: str, collector: Collector
) -> None:
    for record in _without_aggregates(records) if tool == "googlecpp" else records:
        with collector.at(record.line):
            bench = _Bench.model_validate(record)
            collector.add(
                run,
                suite=suite or None,
                name=bench.name.strip(),
                unit=bench.unit.strip() or "unit",
                better=_direction(tool, bench.unit),
                value=float("nan") if bench.value is None else bench.value,
                deviation=_deviation(bench, tool),
                details={"extra": bench.extra} if bench.extra else None,
            )


def _without_aggregates(records: list[Record]) -> list[Record]:
    """Google Benchmark's aggregates pass through as benches. One with no repetitions is a case."""
    names = Counter(str(record.get("name")) for record in records)
    kept = []
    for record in records:
        name = str(record.get("name"))
        case, _, suffix = name.rpartition("_")
        if not is_aggregate(name, names):
            kept.append(record)
        elif case not in names and suffix == ("median" if f"{case}_median" in names else "mean"):
            kept.append(Record(record | {"name": case}, record.line))
    return kept


def _direction(tool: str, unit: str) -> Better | None:
    """The action holds every other tool to "lower", even for a rate, so the unit knows better."""
    if tool in _STATED or not tool:
        return _STATED.get(tool)
    return units.parse(unit).better or ("higher" if tool in _RATE_TOOLS else "lower")


def _deviation(bench: _Bench, tool: str) -> float | None:
    stated = _RANGE.fullmatch(str(bench.range).strip())
    if stated and bench.value is not None:
        with suppress(ValueError):
            spread = float(stated[1])
            if stated[2]:
                return abs(bench.value) * spread / 100
            # pytest's value is a rate, but its deviation is that of the time.
            return spread * bench.value * bench.value if tool == "pytest" else spread
    return None


FORMAT = Format("github-action-benchmark", _recognises, _read)
