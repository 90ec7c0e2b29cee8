"""Google Benchmark's JSON, CSV and console output."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from pydantic import BaseModel, ConfigDict

from opwatch.importers import csvtext, values
from opwatch.importers.formats import google_console
from opwatch.importers.jsontext import Record
from opwatch.importers.rows import Collector, Draft
from opwatch.importers.source import Format, Source, whole
from opwatch_agent.wire import Scalar, units

_COLUMNS = ("name", "iterations", "real_time", "cpu_time")
_NUMBERS = ("real_time", "cpu_time", "bytes_per_second", "items_per_second")
# Up to error_message: a skipped row has no cells for the counters.
_FIXED_COLUMNS = 10
_STATISTICS = ("mean", "median", "stddev", "cv")
_FITS = ("BigO", "RMS")
_NOT_COUNTERS = (
    "family_index",
    "per_family_instance_index",
    "repetitions",
    "repetition_index",
    "threads",
    "aggregate_unit",
)
# They say how long a case is timed, and not what is measured. Only the clock and threads follow.
_TIMING_OPTIONS = re.compile(
    r"(?:/(?:min_time|min_warmup_time|iterations|repeats):[\d.]++){1,4}+"
    r"(?=(?:/(?:process_time|real_time|manual_time|threads:\d++)){0,3}+$)"
)


class _Context(BaseModel):
    date: str | None = None
    host_name: str | None = None
    # Not Google Benchmark's own, but what --benchmark_context can add.
    commit: str | None = None
    branch: str | None = None


class _Row(BaseModel):
    model_config = ConfigDict(extra="allow")

    name: str
    run_name: str | None = None
    run_type: str | None = None
    aggregate_name: str | None = None
    iterations: float | None = None
    real_time: float | None = None
    time_unit: str | None = None
    label: str | None = None
    error_occurred: bool = False
    error_message: str | None = None
    skipped: bool = False
    skip_message: str | None = None


@dataclass
class _Case:
    line: int
    repetitions: list[_Row] = field(default_factory=list)
    aggregates: dict[str, _Row] = field(default_factory=dict)


def _recognises(source: Source) -> bool:
    return (
        source.has_json("context", "benchmarks")
        or bool(csvtext.header(source, *_COLUMNS))
        or google_console.has_table(source)
    )


def _read(source: Source, collector: Collector) -> None:
    if source.has_json("context", "benchmarks"):
        _read_json(source, collector)
    elif csvtext.header(source, *_COLUMNS):
        rows = csvtext.records(source, collector, *_COLUMNS, numbers=_NUMBERS, least=_FIXED_COLUMNS)
        filled = (Record(((k, v) for k, v in row.items() if v), row.line) for row in rows)
        _add_cases(filled, Draft(), collector)
    else:
        for records in google_console.runs(source, collector):
            collector.start_run()
            _add_cases(records, Draft(), collector)


def _read_json(source: Source, collector: Collector) -> None:
    for document in source.documents(collector, "context", "benchmarks"):
        collector.start_run()
        with collector.at(document.line):
            run = _run(_Context.model_validate(document["context"]))
            items = values.items(document["benchmarks"], "benchmarks")
            _add_cases(whole(items, collector, document.line), run, collector)


def _run(context: _Context) -> Draft:
    started_at = None
    # Old builds wrote the date as their locale did, which leaves day and month in doubt.
    with suppress(ValueError):
        started_at = values.moment(context.date)
    return Draft(
        commit=values.commit(context.commit),
        branch=context.branch or None,
        device=values.device(context.host_name, host=context.host_name),
        started_at=started_at,
    )


def _add_cases(records: Iterable[Record], run: Draft, collector: Collector) -> None:
    rows = []
    for record in records:
        with collector.at(record.line):
            rows.append((record.line, _Row.model_validate(record)))
    names = Counter(row.name for _, row in rows)
    plain = plain_names(_case_of(row, names)[0] for _, row in rows)
    cases: dict[str, _Case] = {}
    for line, row in rows:
        name, aggregate = _case_of(row, names)
        if aggregate in _FITS:
            collector.leave_out(line, f"{row.name!r:.200} is a complexity fit, not a measurement")
            continue
        # Appended output has the case again after its aggregates.
        if (case := cases.get(name)) and (
            aggregate in case.aggregates if aggregate else case.aggregates
        ):
            _add(name, plain[name], cases.pop(name), run, collector)
        case = cases.setdefault(name, _Case(line))
        if aggregate:
            case.aggregates[aggregate] = row
        else:
            case.repetitions.append(row)
    for name, case in cases.items():
        _add(name, plain[name], case, run, collector)


def _case_of(row: _Row, names: Counter[str]) -> tuple[str, str | None]:
    """The row's case, and which aggregate of it the row is, if any."""
    stem, _, suffix = row.name.rpartition("_")
    if row.run_type == "aggregate":
        return row.run_name or stem, row.aggregate_name or suffix
    if row.run_type is None and is_aggregate(row.name, names):
        return stem, suffix
    return row.run_name or row.name, None


def is_aggregate(name: str, names: Counter[str]) -> bool:
    """Without `run_type` only its siblings tell an aggregate from a case that ends in _mean."""
    stem, _, suffix = name.rpartition("_")
    if suffix in _FITS:
        return f"{stem}_BigO" in names
    follows_repetitions = names[stem] > names[name]
    has_siblings = f"{stem}_mean" in names and f"{stem}_stddev" in names
    return suffix in _STATISTICS and (follows_repetitions or has_siblings)


def plain_names(names: Iterable[str]) -> dict[str, str]:
    """Each name without its timing options, unless only those tell it from another."""
    plain = {name: _TIMING_OPTIONS.sub("", name) for name in names}
    uses = Counter(plain.values())
    return {name: short if uses[short] == 1 else name for name, short in plain.items()}


def _add(name: str, plain_name: str, case: _Case, run: Draft, collector: Collector) -> None:
    with collector.at(case.line, name):
        outcome = _outcome(case)
        if name == plain_name:
            collector.add(run, suite="google-benchmark", name=name, **outcome)
        else:
            noted = outcome | {"details": outcome.get("details", {}) | {"run_name": name}}
            collector.add(run, suite="google-benchmark", name=plain_name, **noted)
            with collector.formerly() as former:
                former.add(run, suite="google-benchmark", name=name, **outcome)
        if _is_several(case, outcome.get("samples", [])):
            collector.warn_of_shared_name(name)


def _is_several(case: _Case, samples: list[float]) -> bool:
    """Whether the rows seem to be of several benchmarks. True repetitions come with aggregates."""
    families = {str((row.model_extra or {}).get("family_index")) for row in case.repetitions}
    return len(families) > 1 or bool(
        samples and not case.aggregates and values.are_far_apart(min(samples), max(samples))
    )


def _outcome(case: _Case) -> dict[str, Any]:
    rows = case.repetitions
    if failed := next((row for row in rows if row.error_occurred), None):
        return {"status": "failed", "message": failed.error_message}
    # CSV marks a skipped row only by its message.
    if skipped := next((row for row in rows if row.skipped or row.error_message), None):
        return {"status": "skipped", "message": skipped.skip_message or skipped.error_message}
    if rows:
        unit = _unit(rows[0])
        samples = [_time(row, unit) for row in rows]
        return {"unit": unit, "samples": samples, "details": _details(rows)}
    centre = case.aggregates.get("median") or case.aggregates.get("mean")
    if centre is None:
        raise ValueError("it has no repetition, median or mean")
    unit, stddev = _unit(centre), case.aggregates.get("stddev")
    return {
        "unit": unit,
        "value": _time(centre, unit),
        "details": _details([centre]),
        **values.spread(None, stddev.real_time if stddev else None, centre.iterations),
    }


def _unit(row: _Row) -> str:
    unit = (row.time_unit or "").lower()
    if units.parse(unit).base != "s":
        raise ValueError(f"its `time_unit` is {unit!r:.60}, which is not a unit of time")
    return unit


def _time(row: _Row, unit: str) -> float:
    if row.real_time is None:
        raise ValueError("it has no `real_time`")
    own = _unit(row)
    if own == unit:
        return row.real_time
    return units.parse(own).to_base(row.real_time) / units.parse(unit).to_base(1)


def _details(rows: list[_Row]) -> dict[str, Scalar]:
    """The medians of the CPU time, the rates and the user's counters, which have no direction."""
    counters: dict[str, list[float]] = {}
    for row in rows:
        for key, stated in (row.model_extra or {}).items():
            with suppress(ValueError):
                if key not in _NOT_COUNTERS and math.isfinite(number := values.number(stated)):
                    counters.setdefault(key, []).append(number)
    return {key: median(numbers) for key, numbers in counters.items()} | {"label": rows[0].label}


FORMAT = Format("google-benchmark", _recognises, _read)
