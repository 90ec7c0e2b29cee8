"""nccl-tests and rccl-tests: a table of message sizes, each timed out of place and in place."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from typing import Any

from opwatch.importers import values
from opwatch.importers.rows import Collector, Draft
from opwatch.importers.source import Format, Source
from opwatch_agent.wire import Scalar

_HEADER = re.compile(r"#\s++size\s++count\s++type\s(?=.*algbw)")
_RANK = re.compile(r"#\s++Rank\s++\d++ (?:Group\s++(\d++) )?Pid\s++\d++ on\s++(\S++) [^\]]*+\](.*)")
_PROGRAM = re.compile(r"(?<![a-z_])([a-z][a-z_]{3,30})_perf\b")
_ROW = re.compile(r"(\d++)\s++(\d++)\s++([a-z]\w*+)(?:\s++([a-z]++)(?!\S))?+")
# A line of NCCL's log, which can start right after a cell.
_LOG = re.compile(r"(?:(?<=[\d\s])|(?<=N/A)|^)[A-Za-z][\w.-]{0,100}:\d++:\d++ \[\d++\] .*+")
_SETTING = re.compile(r"\b(agg iters|graph): (\d++)")
_DEFAULTS = {"agg iters": "1", "graph": "0"}
_OUT_OF_BOUNDS = re.compile(r"#\s*+Out of bounds values\s*+:\s*+[1-9]")
_CRASH = re.compile(r"Test (?:NCCL|CUDA|HIP) failure|Test timeout")
_TIMES = {"time": "time", "cputime": "cpu time"}
_PLACEMENTS = ("out-of-place", "in-place")
_ELEMENT_BYTES = {"half": 2, "float": 4, "double": 8, "int": 4, "char": 1}
# The errors that versions before `#wrong` always allow. Integers must be exact.
_TOLERANCES = {"half": 1e-2, "bfloat16": 1e-2, "float": 1e-5, "double": 1e-12}


@dataclass
class _Timing:
    line: int
    size: int
    count: int
    params: dict[str, Scalar]
    figures: dict[str, str]


@dataclass
class _Test:
    """One run of one program."""

    program: str = ""
    settings: dict[str, Scalar] = field(default_factory=dict)
    ranks: list[re.Match[str]] = field(default_factory=list)
    placements: tuple[str, ...] = _PLACEMENTS
    columns: list[str] = field(default_factory=list)
    timings: list[_Timing] = field(default_factory=list)
    is_out_of_bounds: bool = False
    crash: str = ""


def _recognises(source: Source) -> bool:
    return source.mentions("algbw") and any(
        _HEADER.match(line.lstrip()) for _, line in source.log_lines()
    )


def _tests(source: Source, collector: Collector) -> Iterator[_Test]:
    test, unfinished, program = _Test(), "", ""
    for number, line in source.log_lines():
        line = line.lstrip()
        is_header = _HEADER.match(line)
        if test.columns and (is_header or line.startswith("# nThread")):
            yield test
            test, unfinished = _Test(), ""
        if is_header:
            test.columns, test.program, program = line.split()[1:], program, ""
        elif line.startswith("# nThread"):
            stated = (pair for pair in _SETTING.findall(line) if pair[1] != _DEFAULTS[pair[0]])
            test.settings = {key.replace(" ", "_"): values.scalar(text) for key, text in stated}
        elif rank := _RANK.match(line):
            test.ranks.append(rank)
        elif _OUT_OF_BOUNDS.match(line):
            test.is_out_of_bounds = True
        elif _CRASH.search(line):
            test.crash = test.crash or line
        elif (named := _PROGRAM.search(line)) and "concluded" not in line:
            program = named[1]
        elif line.startswith("#"):
            if not test.columns and "-place" in line:
                test.placements = tuple(name for name in _PLACEMENTS if name in line)
        elif test.columns:
            bare = _LOG.sub("", line)
            row = bare if _ROW.match(bare) else f"{unfinished} {bare}"
            unfinished = ""
            with collector.at(number):
                if case := _ROW.match(row):
                    timings = _timings(number, case, row[case.end() :].split(), test)
                    if not timings and bare == line:
                        raise ValueError("the row is cut off, or other output interrupts it")
                    test.timings += timings
                    unfinished = "" if timings else row[:1000]
    yield test


def _timings(line: int, case: re.Match[str], cells: list[str], test: _Test) -> list[_Timing]:
    """None yet if the row's cells are not all there."""
    columns = [name for name in test.columns[3:] if name not in ("redop", "timestamp")]
    if len(cells) < len(columns):
        return []
    params: dict[str, Scalar] = {"type": case[3]}
    if case[4] not in (None, "none"):
        params["redop"] = case[4]
    timings: list[_Timing] = []
    for column, cell in zip(columns, cells, strict=False):
        if column == "root" and cell != "-1":
            params["root"] = values.scalar(cell)
        elif column in _TIMES and len(timings) < len(test.placements):
            placed = params | {"placement": test.placements[len(timings)]}
            timings.append(_Timing(line, int(case[1][:18]), int(case[2][:18]), placed, {}))
        if timings:
            if cell != "N/A":
                values.number(cell, f"the cell under {column!r:.60}")
            timings[-1].figures[column] = cell
    return timings


def _collective(test: _Test) -> str:
    """Older versions do not name it, so it is told from the largest message's figures."""
    last = max(reversed(test.timings), key=lambda timing: timing.size)
    kind = str(last.params["type"])
    bits = re.search(r"(8|16|32|64)", kind)
    element = int(bits[1]) // 8 if bits else _ELEMENT_BYTES.get(kind, 1)
    # Where each rank holds a share of the message, `count` is that of one share.
    is_shared_out = last.size > last.count * element
    checked = {
        timing.params["placement"]
        for timing in test.timings
        if timing.figures.get("#wrong", timing.figures.get("error")) != "N/A"
    }
    # These two cannot run in place, so only their other half is checked.
    lacks_in_place = checked == {"out-of-place"} and len(test.placements) == 2
    if "root" in last.params:
        if is_shared_out:
            return "gather or scatter"
        return "reduce" if "redop" in last.params else "broadcast"
    if is_shared_out and "redop" in last.params:
        return "reduce_scatter"
    if is_shared_out:
        return (
            "alltoall" if lacks_in_place else "all_gather" if checked else "all_gather or alltoall"
        )
    is_point_to_point = len(test.ranks) > 2 and (
        last.figures.get("algbw") == last.figures.get("busbw") != "0.00"
    )
    return "sendrecv" if lacks_in_place or is_point_to_point else "all_reduce"


def _read(source: Source, collector: Collector) -> None:
    is_amd = source.mentions("rccl") or source.mentions("amd instinct") or source.mentions("radeon")
    for test in _tests(source, collector):
        collector.start_run()
        with collector.at(test.timings[0].line if test.timings else 0):
            _add_test(test, "rccl" if is_amd else "nccl", collector)


def _add_test(test: _Test, backend: str, collector: Collector) -> None:
    cards = Counter(rank[3].strip() for rank in test.ranks if rank[3].strip())
    run = Draft(
        device=values.device(", ".join(f"{n}x {card}" for card, n in cards.items()), kind="gpu")
    )
    layout = {
        "ranks": len(test.ranks),
        "nodes": len({rank[2] for rank in test.ranks}),
        "groups": len({rank[1] for rank in test.ranks}),
    }
    shared = {key: count for key, count in layout.items() if count > 1} | test.settings
    name = test.program or (_collective(test) if test.timings else "nccl-tests")
    case = {"suite": "nccl-tests", "name": name, "backend": backend}
    # Sizes below one element repeat as 0, and the option -N repeats them all.
    repeats: dict[str, list[_Timing]] = {}
    for timing in test.timings:
        repeats.setdefault(f"{timing.size} {timing.params}", []).append(timing)
    tolerances = _tolerances(test)
    for timings in repeats.values():
        with collector.at(timings[0].line):
            params = {"size": timings[0].size} | timings[0].params | shared
            outcome = _outcome(timings, tolerances.get(params["type"], math.inf))
            collector.add(run, **case, params=params, **outcome)
    if test.crash:
        collector.add(run, **case, params=shared, status="failed", message=test.crash)


def _column(timings: list[_Timing], name: str) -> list[float]:
    cells = (timing.figures.get(name, "N/A") for timing in timings)
    return [values.number(cell) for cell in cells if cell != "N/A"]


def _tolerances(test: _Test) -> dict[Scalar, float]:
    """By type. Before `#wrong` a row had its largest error, and only the footer had a verdict."""
    if not test.is_out_of_bounds:
        return {}
    kinds = [timing.params["type"] for timing in test.timings]
    limits = {kind: _TOLERANCES.get(str(kind), 0.0) for kind in kinds}
    is_explained = any(
        error > limits[kind]
        for kind, timing in zip(kinds, test.timings, strict=True)
        for error in _column([timing], "error")
    )
    return limits if is_explained else dict.fromkeys(limits, 0.0)


def _outcome(timings: list[_Timing], tolerance: float) -> dict[str, Any]:
    column = partial(_column, timings)
    clock = next(name for name in _TIMES if name in timings[0].figures)
    wrong, errors = column("#wrong"), column("error")
    fault = None
    if any(wrong):
        fault = f"{max(wrong):g} elements are wrong"
    elif any(error > tolerance for error in errors):
        fault = f"the test found values out of bounds, and here the error is {max(errors):g}"
    return {
        "metric": _TIMES[clock],
        "unit": "us",
        **values.repeats(column(clock)),
        "status": "wrong" if fault else "ok",
        "message": fault,
        "verified": not fault if wrong or errors else None,
        "details": {
            f"{name}_gb_per_second": median(column(name))
            for name in ("algbw", "busbw")
            if column(name)
        },
    }


FORMAT = Format("nccl-tests", _recognises, _read)
