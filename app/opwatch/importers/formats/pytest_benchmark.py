"""pytest-benchmark's JSON."""

from typing import Any

from pydantic import BaseModel

from opwatch.importers import values
from opwatch.importers.rows import Collector, Draft
from opwatch.importers.source import Format, Source, whole

_NO_BRANCH = ("(detached head)", "(unknown)", "HEAD")


class _Cpu(BaseModel):
    brand_raw: str | None = None
    brand: str | None = None


class _Machine(BaseModel):
    machine: str | None = None
    python_version: str | None = None
    cpu: _Cpu | str | None = None


class _Commit(BaseModel):
    id: str | None = None
    time: str | None = None
    dirty: bool = False
    branch: str | None = None


class _File(BaseModel):
    machine_info: _Machine
    commit_info: _Commit = _Commit()
    datetime: str | None = None
    benchmarks: list[Any]


class _Stats(BaseModel):
    median: float
    stddev: float | None = None
    rounds: int | None = None
    data: list[float] | None = None


class _Benchmark(BaseModel):
    fullname: str
    stats: _Stats


def _read(source: Source, collector: Collector) -> None:
    for document in source.documents(collector, "machine_info", "benchmarks"):
        with collector.at(document.line):
            file = _File.model_validate(document)
            run = _run(file)
            collector.start_run()
            for record in whole(file.benchmarks, collector, document.line):
                with collector.at(record.line):
                    benchmark = _Benchmark.model_validate(record)
                    stats = benchmark.stats
                    collector.add(
                        run,
                        suite="pytest-benchmark",
                        name=benchmark.fullname,
                        unit="s",
                        value=stats.median,
                        **values.spread(stats.data, stats.stddev, stats.rounds),
                    )


def _run(file: _File) -> Draft:
    machine, commit = file.machine_info, file.commit_info
    # Hosted CI gives each job another host name, so the processor names the device.
    brand = machine.cpu.brand_raw or machine.cpu.brand if isinstance(machine.cpu, _Cpu) else None
    return Draft(
        commit=values.commit(
            commit.id, committed_at=values.moment(commit.time), dirty=commit.dirty
        ),
        branch="detached" if commit.branch in _NO_BRANCH else commit.branch or None,
        device=values.device(brand, kind="cpu", arch=machine.machine),
        environment={"python": machine.python_version} if machine.python_version else {},
        started_at=values.moment(file.datetime),
    )


FORMAT = Format(
    "pytest-benchmark", lambda source: source.has_json("machine_info", "benchmarks"), _read
)
