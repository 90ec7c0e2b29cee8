"""airspeed velocity: a folder with benchmarks.json, and a file per machine and commit."""

import itertools
import math
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from statistics import NormalDist
from typing import Any

from pydantic import BaseModel

from opwatch.errors import Invalid
from opwatch.importers import values
from opwatch.importers.jsontext import Record
from opwatch.importers.rows import Collector, Draft
from opwatch.importers.source import Format, Source, whole
from opwatch_agent.wire import Scalar, units

_KEYS = ("commit_hash", "params", "results")
# For benchmarks that benchmarks.json no longer lists: asv takes the kind from the name too.
_UNITS = {"time": "seconds", "mem": "bytes", "peakmem": "bytes"}
_QUARTILE_RANGE = 2 * NormalDist().inv_cdf(0.75)
_MOST_COMBINATIONS = 10_000
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]++")


class _Machine(BaseModel):
    machine: str
    cpu: str | None = None
    arch: str | None = None
    os: str | None = None


class _File(BaseModel):
    commit_hash: str
    date: float | None = None
    env_name: str | None = None
    params: _Machine
    results: dict[str, Any]
    result_columns: list[str] | None = None
    benchmark_version: dict[str, str | None] = {}


class _Benchmark(BaseModel):
    unit: str | None = None
    param_names: list[str] = []


class _Measured(BaseModel):
    """One benchmark in one file. Each list has an item for each combination of `params`."""

    result: list[float | None] | None = None
    params: list[list[str]] | None = None
    version: str | None = None
    started_at: float | None = None
    samples: list[list[float] | None] | None = None
    stats_q_25: list[float | None] | None = None
    stats_q_75: list[float | None] | None = None
    stats_repeat: list[int | None] | None = None


def _read(source: Source, collector: Collector) -> None:
    collector.scope = "history"
    folder = posixpath.dirname(posixpath.dirname(source.path))
    listing = source.neighbour(posixpath.join(folder, "benchmarks.json"))
    if not listing or not listing.json.records:
        raise Invalid(
            "an asv result file has no units or param names. "
            "Import the folder that holds benchmarks.json and the machines' folders."
        )
    for record in whole(source.documents(collector, *_KEYS), collector):
        with collector.at(record.line):
            file = _File.model_validate(record)
            # Files are named after their commit and their environment.
            variant = file.env_name or posixpath.basename(source.path).partition("-")[2]
            _add_file(file, variant.removesuffix(".json"), listing.json.records[0], collector)


def _add_file(file: _File, variant: str, listing: Record, collector: Collector) -> None:
    line, measured = collector.line, {}
    for name, row in file.results.items():
        with collector.at(line, name):
            measured[name] = _measured(file, name, row)
    started = min(
        (result.started_at for result in measured.values() if result.started_at), default=None
    )
    machine = file.params
    run = Draft(
        commit=values.commit(
            file.commit_hash, committed_at=file.date and values.from_milliseconds(file.date)
        ),
        device=values.device(machine.machine, model=machine.cpu, arch=machine.arch),
        environment={"os": machine.os} if machine.os else {},
        started_at=values.from_milliseconds(started) if started else None,
    )
    for name, result in measured.items():
        with collector.at(line, name):
            benchmark = _Benchmark.model_validate(listing.get(name, {}))
            unit = benchmark.unit or _unit_by_name(name)
            fields = {
                "suite": "asv",
                "name": name,
                "variant": variant,
                "version": result.version,
                "unit": unit,
                "better": units.parse(unit).better or collector.better or "lower",
            }
            steady = result.model_copy(update={"params": _without_addresses(result.params or [])})
            pairs = zip(
                _combinations(steady, benchmark), _combinations(result, benchmark), strict=True
            )
            for index, (params, as_written) in enumerate(pairs):
                outcome = _outcome(result, index)
                collector.add(run, **fields, **outcome, params=params)
                if params != as_written:
                    with collector.formerly() as former:
                        former.add(run, **fields, **outcome, params=as_written)


def _without_addresses(axes: list[list[str]]) -> list[list[str]]:
    """An object's repr holds its address, which differs from run to run. Values that differ in
    nothing else, such as two lambdas, are numbered in their order."""
    steady_axes = []
    for axis in axes:
        seen: Counter[str] = Counter()
        steady = []
        for text in axis:
            if (bare := _ADDRESS.sub("", text)) != text:
                seen[bare] += 1
            steady.append(f"{bare} #{seen[bare]}" if seen[bare] > 1 else bare)
        steady_axes.append(steady)
    return steady_axes


def _measured(file: _File, name: str, row: Any) -> _Measured:
    if file.result_columns and isinstance(row, list):
        return _Measured.model_validate(dict(zip(file.result_columns, row, strict=False)))
    # Version 1 has a bare number, or an object whose result is a list only if there are params.
    fields = dict(row) if isinstance(row, dict) else {"result": row}
    if not isinstance(fields.get("result"), list | None):
        fields.update(result=[fields["result"]], samples=None)
    return _Measured.model_validate(fields | {"version": file.benchmark_version.get(name)})


def _unit_by_name(name: str) -> str:
    kind = name.rpartition(".")[2].lower()
    return next((unit for prefix, unit in _UNITS.items() if kind.startswith(prefix)), "unit")


def _combinations(measured: _Measured, benchmark: _Benchmark) -> Iterator[dict[str, Scalar]]:
    axes = measured.params or []
    count = math.prod(len(axis) for axis in axes[:64])
    if measured.result is None:
        if len(axes) > 64 or count > _MOST_COMBINATIONS:
            raise ValueError("it failed, and has too many combinations of params to list")
    elif len(axes) > 64 or count != len(measured.result):
        raise ValueError(f"{len(measured.result)} values do not fit its combinations of params")
    keys = benchmark.param_names
    if len(set(keys)) != len(axes):
        keys = [f"param{number}" for number in range(1, len(axes) + 1)]
    for combination in itertools.product(*axes):
        yield {key: _param(text) for key, text in zip(keys, combination, strict=True)}


def _param(text: str) -> Scalar:
    """Params are Python reprs. A number's text keeps its quotes, to differ from the number."""
    if len(text) >= 2 and text[0] == text[-1] == "'" and isinstance(values.scalar(text[1:-1]), str):
        return text[1:-1]
    return values.scalar(text)


def _outcome(measured: _Measured, index: int) -> dict[str, Any]:
    def at(column: list[Any] | None) -> Any:
        return column[index] if column and index < len(column) else None

    value = at(measured.result)
    if value is None:
        return {"status": "failed", "message": "the benchmark failed"}
    if samples := at(measured.samples):
        return {"value": value, "samples": samples}
    low, high, count = at(measured.stats_q_25), at(measured.stats_q_75), at(measured.stats_repeat)
    if low is None or high is None or not count:
        return {"value": value}
    return {"value": value, "deviation": (high - low) / _QUARTILE_RANGE, "repetitions": count}


FORMAT = Format(
    "asv",
    lambda source: source.has_json(*_KEYS),
    _read,
    companions=("benchmarks.json", "machine.json"),
)
