"""nvbench's Markdown, which is also what it prints: a log, and then a table for each benchmark."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import takewhile

from opwatch.importers import markdown, values
from opwatch.importers.formats.nvbench_tables import SUMMARIES, TIMES, State, count_axes
from opwatch.importers.rows import Collector
from opwatch.importers.source import Source
from opwatch_agent.wire import units

_DEVICE = re.compile(r"###?+ \[(\d++)\] `?([^`]++)")
_RUN = re.compile(r"Run: ++(?:\[\d++/\d++\] )?+(.*+)")
_FAULTS = {"Skip:": "skipped", "Fail:": "failed"}
_FIGURE = re.compile(r"([^\sxKMGTkmb%]++) ?(\S*+)")
_FACTORS = {
    "%": 0.01,
    "x": 1,
    "K": 1e3,
    "k": 1e3,
    "M": 1e6,
    "m": 1e6,
    "G": 1e9,
    "b": 1e9,
    "T": 1e12,
}
_QUANTITY = re.compile(r"[\d.]++(?: (?:[KMG]i?)?B(?:/s)?| [num]?s|%)")
_LONGEST_STATE = 2000


@dataclass
class _Table:
    name: str
    device: str
    headings: list[str]
    rows: list[tuple[int, list[str]]] = field(default_factory=list)


@dataclass
class _Report:
    devices: dict[str, str] = field(default_factory=dict)
    tables: list[_Table] = field(default_factory=list)
    logged: dict[str, str] = field(default_factory=dict)
    """By benchmark, the axes of one of its states as the log prints them."""
    faults: list[tuple[State, str]] = field(default_factory=list)
    """The states that only the log has, with their axes."""


def _is_header(line: str) -> bool:
    names = {cell.lower() for cell in markdown.cells(line)}
    return bool(names & {*TIMES} and names & {"samples", "batch"})


def has_table(source: Source) -> bool:
    return (source.mentions("samples", "noise") or source.mentions("batch gpu")) and any(
        _is_header(line) for _, line in source.log_lines()
    )


def states(source: Source, collector: Collector) -> Iterator[State]:
    report = _scan(source, collector)
    axis_names: dict[str, list[str]] = {}
    for table in report.tables:
        axes = _axes(table, report.logged.get(table.name))
        axis_names[table.name] = [table.headings[at] for at in axes]
        for line, cells in table.rows:
            with collector.at(line):
                summaries = [
                    (heading.lower(), _figure(cell))
                    for at, (heading, cell) in enumerate(zip(table.headings, cells, strict=True))
                    if at not in axes and heading.lower() in SUMMARIES and cell
                ]
                own = {table.headings[at]: cells[at] for at in axes}
                device_name = report.devices.get(table.device, "")
                yield State(line, table.name, table.device, device_name, own, summaries)
    for state, logged in report.faults:
        own = _logged_axes(logged, axis_names.get(state.name, []))
        device = own.pop("Device", "")
        yield replace(state, device=device, device_name=report.devices.get(device, ""), axes=own)


def _scan(source: Source, collector: Collector) -> _Report:
    report, name, device, logged = _Report(), "", "", ""
    table: _Table | None = None
    for number, line in source.log_lines():
        line = line.lstrip("> ")
        if heading := _DEVICE.match(line):
            device, table = heading[1], None
            report.devices[device] = heading[2].strip()
        elif line.startswith("#"):
            name, device, table = line.lstrip("#").strip(), "", None
        elif run := _RUN.match(line):
            name, _, logged = run[1][:_LONGEST_STATE].removesuffix("]").partition(" [")
            report.logged[name] = logged
        elif line[:5] in _FAULTS and name in report.logged:
            fault = {"status": _FAULTS[line[:5]], "message": line[5:].strip()}
            report.faults.append((State(number, name, "", "", {}, fault=fault), logged))
        elif _is_header(line):
            report.tables.append(table := _Table(name or "nvbench", device, markdown.cells(line)))
        elif table and line.startswith("|") and not markdown.is_rule(line):
            with collector.at(number):
                markdown.check_row(line, cells := markdown.cells(line), table.headings)
                table.rows.append((number, cells))
    return report


def _axes(table: _Table, logged: str | None) -> list[int]:
    """Where the axes stand. The log names them, and without it the cells have to tell."""
    headings = list(takewhile(lambda name: name.lower() not in SUMMARIES, table.headings))
    if logged is not None:
        return [at for at, name in enumerate(headings) if f" {name}=" in f" {logged}"]
    columns: list[int] = []
    for at, name in enumerate(headings):
        if any(_QUANTITY.fullmatch(cells[at]) for _, cells in table.rows):
            break
        # In 2021 a power of two had a second column, in brackets.
        if not name.startswith("("):
            columns.append(at)
    rows = [[cells[at] for at in columns] for _, cells in table.rows]
    powers = [index + 1 for index, cell in enumerate(rows[0] if rows else ()) if "^" in cell]
    return columns[: count_axes(rows, max(powers, default=0))]


def _logged_axes(logged: str, names: list[str]) -> dict[str, str]:
    """From "Device=0 Block Size=64", where both names and values may hold spaces."""
    first, *pieces = logged.split("=")
    axes, name = {}, first
    for piece in pieces[:-1]:
        known = [known for known in names if piece.endswith(f" {known}")]
        following = max(known, key=len, default=piece.partition(" ")[2])
        axes[name], name = piece.removesuffix(following).strip(), following
    return axes | {name: pieces[-1]} if pieces else {}


def _figure(cell: str) -> float:
    figure = _FIGURE.fullmatch(cell)
    if not figure:
        raise ValueError(f"{cell!r:.60} is not a number with a unit")
    unit = units.parse(values.unit(figure[2]))
    if figure[2] and figure[2] not in _FACTORS and not unit.better:
        raise ValueError(f"{cell!r:.60} has an unknown unit")
    return unit.to_base(values.number(figure[1])) * _FACTORS.get(figure[2], 1)
