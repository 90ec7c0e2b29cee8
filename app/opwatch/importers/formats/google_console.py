"""Google Benchmark's console output, as the rows of its JSON."""

import re
from collections.abc import Iterator
from contextlib import suppress

from opwatch.importers import values
from opwatch.importers.jsontext import Record
from opwatch.importers.rows import Collector
from opwatch.importers.source import Source

# Until 2016 the header named the unit. With tabular counters, their names follow.
_HEADER = re.compile(r"Benchmark ++Time(?:\((\w++)\))? ++CPU(?:\(\w++\))? ++Iterations(.*+)")
_TIME = r"(\d[\d.]*+(?:e[-+]\d++)?)"
_TIMES = re.compile(rf"(?<=\s){_TIME} ([num]?s) ++{_TIME} \2 ++(\d++)(?!\S)")
_BARE_TIMES = re.compile(rf"(?<=\s){_TIME}() ++{_TIME} ++(\d++)(?!\S)")
_FAULT = re.compile(r" (ERROR OCCURRED|SKIPPED): '(.*)")
_NOT_A_TIME = re.compile(r"_(?:cv|BigO|RMS)(?= )")
_PART_OF_A_ROW = re.compile(r"[^\s:] {2,}+\d[\d.]*+(?: [num]?s\b| ?[num]?$)")
_COUNTER = re.compile(r"(-?[\d.]++(?:e[-+]\d++)?)([kKMGTP]i?|[mun])?(?:B?/s|s)?")
_FACTORS = {"m": 1e-3, "u": 1e-6, "n": 1e-9, "K": 1e3, "Ki": 1024.0} | {
    prefix + suffix: float(base**power)
    for power, prefix in enumerate("kMGTP", 1)
    for suffix, base in (("", 1000), ("i", 1024))
}


def has_table(source: Source) -> bool:
    return source.mentions("iterations", "cpu") and any(
        _HEADER.match(line.lstrip()) for _, line in source.log_lines()
    )


def runs(source: Source, collector: Collector) -> Iterator[list[Record]]:
    """The rows of each time that a program ran."""
    header: re.Match[str] | None = None
    rows: list[Record] = []
    for number, line in source.log_lines():
        line = line.lstrip()
        if line.startswith("Run on (") and rows:
            yield rows
            header, rows = None, []
        elif next_header := _HEADER.match(line):
            header = next_header
        elif header:
            with collector.at(number):
                if fields := _fields(line, header):
                    rows.append(Record(fields, number))
    yield rows


def _fields(line: str, header: re.Match[str]) -> dict[str, object] | None:
    if fault := _FAULT.search(line):
        return {
            "name": line[: fault.start()].strip(),
            "error_occurred": fault[1] != "SKIPPED",
            "skipped": fault[1] == "SKIPPED",
            "error_message": fault[2].removesuffix("'"),
        }
    if times := (_BARE_TIMES if header[1] else _TIMES).search(line):
        return _counters(line[times.end() :].split(), header[2].split()) | {
            "name": line[: times.start()].strip(),
            "real_time": values.number(times[1]),
            "time_unit": times[2] or header[1],
            "cpu_time": values.number(times[3]),
            "iterations": values.number(times[4]),
        }
    if aggregate := _NOT_A_TIME.search(line):
        return {"name": line[: aggregate.end()], "run_type": "aggregate"}
    if _PART_OF_A_ROW.search(line):
        raise ValueError("the row is cut off, or the program's own output interrupts it")
    return None


def _counters(words: list[str], columns: list[str]) -> dict[str, object]:
    if columns and columns != ["UserCounters..."]:
        named = dict(zip(columns, words, strict=False))
        label = words[len(columns) :]
    else:
        named = dict(word.split("=", 1) for word in words if "=" in word)
        label = [word for word in words if "=" not in word]
    counters: dict[str, object] = {}
    for name, text in named.items():
        if amount := _COUNTER.fullmatch(text):
            with suppress(ValueError):
                counters[name] = float(amount[1]) * _FACTORS.get(amount[2], 1)
    return counters | {"label": " ".join(label) or None}
