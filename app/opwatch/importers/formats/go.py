"""What `go test -bench` prints, also with `-json`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from opwatch.importers import values
from opwatch.importers.rows import Collector, Draft
from opwatch.importers.source import Format, Source

# It follows from the time, so it is no result of its own.
THROUGHPUT = "MB/s"
_TIME = "ns/op"
_USUAL_UNITS = (_TIME, THROUGHPUT, "B/op", "allocs/op")
_NAME = re.compile(r"Benchmark(?![a-z])\S*+")
_ENDING = re.compile(r"--- (FAIL|SKIP): (Benchmark\S*+)")
_NUMBER = re.compile(r"[-+]?(?:\d++\.?\d*+(?:e[-+]?\d++)?|NaN|Inf)")
_LOGGED = re.compile(r"[^\s:]++:\d++: ")
_PROCS = re.compile(r"-[1-9]\d{0,3}$")


@dataclass
class _Benchmark:
    line: int
    figures: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """By unit, a value for each repetition."""


@dataclass
class _Package:
    name: str = ""
    processor: str = ""
    benchmarks: dict[str, _Benchmark] = field(default_factory=dict)
    faults: dict[str, tuple[int, str, str]] = field(default_factory=dict)
    """By name, the line, the status and the message."""


def figures(words: list[str]) -> dict[str, float]:
    """By unit, the values of "24 B/op 1 allocs/op". Empty if the words are anything else."""
    amounts, stated_units = words[::2], words[1::2]
    if len(amounts) != len(stated_units) or not all(map(_NUMBER.fullmatch, amounts)):
        return {}
    return dict(zip(stated_units, map(float, amounts), strict=True))


def metric(unit: str) -> dict[str, Any]:
    """The fields of a result in this unit. Go's own tools take what is spent per call as a cost."""
    return {
        "unit": unit,
        "metric": None if unit == _TIME else unit,
        "better": "lower" if unit.endswith("/op") else None,
    }


def _lines(source: Source) -> Iterator[tuple[int, str]]:
    if not source.has_json("Action", "Output"):
        yield from ((number, line.strip()) for number, line in source.log_lines())
        return
    # An event may hold part of a line, and those of several packages may alternate.
    printed: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
    for event in source.json.records:
        printed[str(event.get("Package"))].append((event.line, str(event.get("Output", ""))))
    for events in printed.values():
        pieces = []
        for number, output in events:
            pieces.append(output)
            if output.endswith("\n"):
                yield from ((number, line.strip()) for line in "".join(pieces).splitlines())
                pieces = []


def _recognises(source: Source) -> bool:
    return source.mentions("benchmark") and any(
        _ENDING.search(line) or (_NAME.match(line) and _result(line.split()[1:]))
        for _, line in _lines(source)
    )


def _result(words: list[str]) -> dict[str, float]:
    """A result is a number of iterations, and then its figures."""
    return figures(words[1:]) if words and words[0].isdecimal() else {}


def _packages(source: Source, collector: Collector) -> Iterator[_Package]:
    package = _Package()
    waiting = logged = failed = ""
    last_line = source.text.count("\n") + 1
    known_units = set(_USUAL_UNITS)
    for number, line in _lines(source):
        words = line.split()
        # A benchmark's own output comes between its name and its result.
        if name := _NAME.match(line):
            waiting, words, logged, failed = name[0], words[1:], "", ""
        if line.startswith("pkg: "):
            yield package
            package = _Package(line.removeprefix("pkg: "))
        elif line.startswith("cpu: "):
            package.processor = line.removeprefix("cpu: ")
        elif number != last_line and (ending := _ENDING.search(line)):
            failed, status = ending[2], "failed" if ending[1] == "FAIL" else "skipped"
            package.faults[failed] = number, status, logged
            logged = ""
        elif _LOGGED.match(line):
            # With -v the cause comes before the verdict, and otherwise after it.
            logged = line if waiting else ""
            if failed in package.faults and not package.faults[failed][2]:
                package.faults[failed] = (*package.faults[failed][:2], line)
        elif line.startswith("panic: ") and waiting:
            package.faults[waiting] = number, "failed", line
        elif waiting and words and words[0].isdecimal():
            measured = _result(words)
            is_cut_off = number == last_line and words[-1] not in known_units
            if measured and not is_cut_off:
                benchmark = package.benchmarks.setdefault(waiting, _Benchmark(number))
                for unit, value in measured.items():
                    benchmark.figures[unit].append(value)
                known_units.update(measured)
                waiting = ""
            elif name:
                collector.leave_out(number, "the result is cut off, or other output interrupts it")
    yield package


def _procs_suffix(package: _Package) -> str:
    """The number of processors that Go appends to every name, unless it is 1.

    Without it a case lines up across machines. It stays where -cpu has varied it.
    """
    names = package.benchmarks or package.faults
    suffixes = {suffix[0] if (suffix := _PROCS.search(name)) else "" for name in names}
    return suffixes.pop() if len(suffixes) == 1 else ""


def _read(source: Source, collector: Collector) -> None:
    for package in _packages(source, collector):
        with collector.at(0):
            _add_package(package, collector)


def _add_package(package: _Package, collector: Collector) -> None:
    run = Draft(device=values.device(package.processor, kind="cpu"))
    suffix, params = _procs_suffix(package), {"pkg": package.name} if package.name else {}

    def add(name: str, **outcome: Any) -> None:
        collector.add(run, suite="go", name=name.removesuffix(suffix), params=params, **outcome)

    for name, benchmark in package.benchmarks.items():
        rates = benchmark.figures.pop(THROUGHPUT, None)
        for unit, samples in benchmark.figures.items():
            details = {THROUGHPUT: median(rates)} if rates and unit == _TIME else {}
            with collector.at(benchmark.line):
                add(name, **metric(unit), **values.repeats(samples), details=details)
    # A benchmark fails with any of its sub-benchmarks, and has no result of its own.
    parents = {name.rpartition("/")[0] for name in package.faults}
    for name, (line, status, message) in package.faults.items():
        if name not in parents:
            with collector.at(line):
                add(name, status=status, message=message or None)


FORMAT = Format("go", _recognises, _read)
