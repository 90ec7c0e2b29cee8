"""github-action-benchmark: a whole history in data.js, and the custom JSON of a single run."""

import math
import re
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import datetime
from itertools import accumulate, pairwise
from typing import Any

from pydantic import BaseModel, TypeAdapter

from opwatch.importers import commit_times, values
from opwatch.importers.formats import go
from opwatch.importers.formats.google_benchmark import is_aggregate, plain_names
from opwatch.importers.jsontext import Record
from opwatch.importers.rows import Collector, Draft
from opwatch.importers.source import Format, Source, whole
from opwatch_agent.wire import Better, units
from opwatch_agent.wire.fields import Moment

_STATED: dict[str, Better] = {"customBiggerIsBetter": "higher", "customSmallerIsBetter": "lower"}
_RATE_TOOLS = ("pytest", "benchmarkjs")
_MOMENT: TypeAdapter[datetime] = TypeAdapter(Moment)
_RANGE = re.compile(r"(?:±|\+/?-|stddev:)?\s*+([0-9.eE+-]++)\s*+(%?)")
_PROCS = re.compile(r"(?<!\d)\d++ procs")

# By name and number of repeats in an entry, which benchmark of that name each repeat is.
_Occurrences = dict[tuple[str, int], list[int]]


class _Person(BaseModel):
    name: str | None = None


class _Commit(BaseModel):
    id: str
    timestamp: Any = None
    url: Any = None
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
        _add_benches(list(whole(benches, collector)), Draft(), "", "", None, collector)
        return
    collector.scope = "history"
    for document in source.documents(collector, "entries"):
        collector.about.repository_url = str(document.get("repoUrl", ""))
        suites = document["entries"]
        for suite, entries in suites.items() if isinstance(suites, Record) else [("", None)]:
            stated: dict[str, datetime | None] = {}
            occurrences: _Occurrences = {}
            for record in whole(entries if isinstance(entries, list) else [entries], collector):
                with collector.at(record.line):
                    stated.setdefault(*_add_entry(record, suite, occurrences, collector))
            times = collector.about.commit_times
            for sha, time in commit_times.in_history_order(stated).items():
                times[sha] = max(time, times.get(sha, time))


def _add_entry(
    record: Record, suite: str, occurrences: _Occurrences, collector: Collector
) -> tuple[str, datetime | None]:
    """Returns its commit, and the time that the file gives for it."""
    entry = _Entry.model_validate(record)
    commit = values.commit(
        entry.commit.id,
        subject=(entry.commit.message or "").strip().partition("\n")[0].strip(),
        author=entry.commit.author and values.without_address(entry.commit.author.name),
    )
    recorded_at = values.from_milliseconds(entry.date)
    run = Draft(commit=commit, started_at=recorded_at)
    collector.start_run()
    benches = list(whole(entry.benches, collector, record.line))
    _add_benches(benches, run, suite, entry.tool, occurrences, collector)
    return entry.commit.id.strip(), _committed_at(entry.commit, recorded_at)


def _committed_at(commit: _Commit, recorded_at: datetime) -> datetime | None:
    # For a pull request, the timestamp is when the repository was last updated.
    if "/pull/" in str(commit.url):
        return None
    try:
        return min(_MOMENT.validate_python(commit.timestamp), recorded_at)
    except ValueError:
        return None


def _add_benches(
    records: list[Record],
    run: Draft,
    suite: str,
    tool: str,
    occurrences: _Occurrences | None,
    collector: Collector,
) -> None:
    benches = []
    for record in _without_aggregates(records) if tool == "googlecpp" else records:
        with collector.at(record.line):
            benches.append((record.line, _Bench.model_validate(record)))
    names = {bench.name.strip(): bench.name.strip() for _, bench in benches}
    if tool == "googlecpp":
        names = plain_names(names)
    # Google Benchmark's repetitions come with their mean. A lone file has no history to go by.
    listed = {str(record.get("name")) for record in records}
    doubtful = [bench for _, bench in benches if f"{bench.name}_mean" not in listed]
    numbers = {} if occurrences is None else _number_repeats(doubtful, occurrences, collector)
    for line, bench in benches:
        with collector.at(line):
            as_written = _fields(bench, suite, tool)
            fields = as_written | {"name": names[as_written["name"]]}
            if (number := numbers.get(id(bench), 1)) > 1:
                fields["params"] = {"occurrence": number}
            unit, *others = bench.unit.split() or [""]
            figures = go.figures(others)
            if figures:
                fields |= {"unit": unit, "better": _direction(tool, unit)}
            collector.add(run, **fields)
            if fields != as_written:
                with collector.formerly() as former:
                    former.add(run, **as_written)
            for other_unit, value in figures.items():
                # From version 1.18 the action also lists each figure as a bench of its own.
                if f"{bench.name} - {other_unit}" not in listed and other_unit != go.THROUGHPUT:
                    case = {key: fields.get(key) for key in ("suite", "name", "params")}
                    collector.add(run, **case, **go.metric(other_unit), value=value)
                    collector.formerly_left_out()


def _fields(bench: _Bench, suite: str, tool: str) -> dict[str, Any]:
    return {
        "suite": suite or None,
        "name": bench.name.strip(),
        "unit": bench.unit.strip() or "unit",
        "better": _direction(tool, bench.unit),
        "value": math.nan if bench.value is None else bench.value,
        "deviation": _deviation(bench, tool),
        "details": {"extra": bench.extra} if bench.extra else None,
    }


def _number_repeats(
    benches: list[_Bench], occurrences: _Occurrences, collector: Collector
) -> dict[int, int]:
    """By a bench's id, which benchmark of its name it is.

    A name comes again as a rerun, or from another package or number of processors. The first entry
    that repeats it decides, so that neither a regression nor a longer file changes the series.
    """
    by_name = defaultdict(list)
    for bench in benches:
        by_name[bench.name.strip(), *bench.unit.split()[:1]].append(bench)
    numbers: dict[int, int] = {}
    for (name, *_), repeats in by_name.items():
        if len(repeats) == 1:
            continue
        if (key := (name, len(repeats))) not in occurrences:
            steps = (int(_are_different(*pair)) for pair in pairwise(repeats))
            occurrences[key] = list(accumulate(steps, initial=1))
            if occurrences[key][-1] == 1:
                collector.warn_of_shared_name(name)
            else:
                collector.warn(
                    f"several benchmarks are named {name!r:.150}. The param `occurrence` tells "
                    "them apart by their order, so give them different names if that may change."
                )
        numbers |= zip(map(id, repeats), occurrences[key], strict=True)
    return numbers


def _are_different(first: _Bench, second: _Bench) -> bool:
    procs = [_PROCS.findall(str(bench.extra)) for bench in (first, second)]
    return procs[0] != procs[1] or values.are_far_apart(first.value or 0, second.value or 0)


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
