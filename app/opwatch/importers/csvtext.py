"""CSV as tools and spreadsheets save it: any of three separators, below a banner or a title."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from opwatch.errors import Invalid
from opwatch.importers.jsontext import Record
from opwatch.importers.rows import Collector
from opwatch.importers.source import Source

NOTES = ("note", "notes", "comment", "comments", "remarks")
"""The columns in which people write what is no part of a case."""
_SEPARATORS = ",;\t"
# Nsight Compute's raw page has thousands of columns.
_LONGEST_HEADER = 500_000
_FENCES = ("```", "~~~")
_DECIMAL_COMMA = re.compile(r"[-−]?\d++,\d++(?:[eE][-+]?\d++)?")
# One mark before three digits may be either kind. Two different marks leave no doubt.
_UNCLEAR = re.compile(r"[-−]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"([-−]?[1-9]\d{0,2}([.,'\s])\d{3}(?:\2\d{3})*+)(?:(?!\2)[.,](\d++))?")
_UNIT = re.compile(r"([^(\[]++)[(\[]([^)\]]++)[)\]]")


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    columns: list[str]
    """In lower case, with underscores for spaces."""
    units: dict[str, str]
    """From columns headed like "value (ms)"."""
    headings: list[str]
    """As they are written."""


def header(source: Source, *required: str) -> Header | None:
    """The first line that names all these columns."""
    if not source.mentions(*(word for name in required for word in name.split("_"))):
        return None
    lines = enumerate(source.every_line(), 1)
    return next(filter(None, (_as_header(*line, required) for line in lines)), None)


def _as_header(number: int, line: str, required: Collection[str]) -> Header | None:
    folded = line.lower().replace(" ", "_") if len(line) <= _LONGEST_HEADER else ""
    if not all(name in folded for name in required):
        return None
    readings = headers_on(number, line)
    return next((head for head in readings if {*required} <= {*head.columns}), None)


def headers_on(number: int, line: str) -> Iterator[Header]:
    """A line as a header, with each separator in turn."""
    for separator in _SEPARATORS:
        try:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error:
            continue
        columns, units, headings = [], {}, [cell.strip() for cell in cells]
        for heading in headings:
            with_unit = _UNIT.fullmatch(heading)
            columns.append(_column(with_unit[1] if with_unit else heading))
            if with_unit:
                units[columns[-1]] = with_unit[2].strip()
        while columns and not columns[-1]:
            columns.pop()
        yield Header(number, separator, columns, units, headings[: len(columns)])


def _column(cell: str) -> str:
    return "_".join(cell.lower().split())


def records(
    source: Source, collector: Collector, *required: str, numbers: Collection[str], least: int = 0
) -> Iterator[Record]:
    """The rows below each such header, as text. A row needs `least` cells, or else all.

    The columns in `numbers` show which decimal mark the file uses, which becomes a point.
    """
    table, commas = as_written(source, collector, *required, numbers=numbers, least=least)
    for row in table:
        with collector.at(row.line):
            yield with_points(row, numbers, commas)


def as_written(
    source: Source, collector: Collector, *required: str, numbers: Collection[str], least: int = 0
) -> tuple[list[Record], bool]:
    """The rows of `records` with their numbers unchanged, and whether those have decimal commas."""
    head = header(source, *required)
    if head is None:
        return [], False
    table, head, commas = [], _without_repeats(head), False
    for line, cells in rows(source, collector, head):
        if again := _as_header(line, head.separator.join(cells), required):
            head = replace(_without_repeats(again), separator=head.separator)
        elif fault := misfit(cells, head.columns, least):
            collector.leave_out(line, fault)
        else:
            pairs = zip(head.columns, cells, strict=False)
            table.append(row := Record((pair for pair in pairs if pair[0]), line))
            collector.check_count(len(table))
            commas = commas or has_decimal_commas((row.get(key, "") for key in numbers), head)
    return table, commas


def with_points(row: Record, numbers: Collection[str], commas: bool) -> Record:
    changed = {
        key: with_point(cell, commas)
        for key, cell in row.items()
        if key in numbers or (commas and key != "name" and _DECIMAL_COMMA.fullmatch(cell))
    }
    return Record(row | changed, row.line)


def rows(
    source: Source, collector: Collector, head: Header, log_prefix: str | None = None
) -> Iterator[tuple[int, list[str]]]:
    """The line and the cells of each row below a header that is not empty."""
    skipped = (*_FENCES, log_prefix) if log_prefix else _FENCES
    first = head.line + 1
    below = source.text.split("\n")[head.line :]
    lines = ["\n" if line.startswith(skipped) else f"{line}\n" for line in below]
    reader = csv.reader(lines, delimiter=head.separator, skipinitialspace=True, strict=True)
    while reader.line_num < len(lines):
        start = reader.line_num
        try:
            cells = [cell.strip() for cell in next(reader)]
        except csv.Error as error:
            span = f"lines {first + start} to {first + reader.line_num - 1} are"
            what = span if reader.line_num > start + 1 else "the row is"
            collector.leave_out(first + start, f"{what} cut off, or a quote is astray ({error})")
            continue
        if any(cells):
            yield first + start, cells


def _without_repeats(head: Header) -> Header:
    if repeated := [name for name, count in Counter(head.columns).items() if name and count > 1]:
        raise Invalid(f"line {head.line}: two columns are named {repeated[0]!r:.60}. Rename one.")
    return head


def misfit(cells: list[str], columns: list[str], least: int = 0) -> str | None:
    named = len(columns)
    if len(cells) < (least or named):
        return f"the row has only {len(cells)} of the header's {named} cells"
    if any(cells[named:]):
        return f"the row has more cells than the header's {named}. Is a separator unquoted?"
    return None


def has_decimal_commas(cells: Iterable[str], head: Header) -> bool:
    """Semicolons separate cells where the comma is the decimal mark. Elsewhere 1,234 is unclear."""
    return any(
        _DECIMAL_COMMA.fullmatch(cell) and (head.separator == ";" or not _UNCLEAR.fullmatch(cell))
        for cell in cells
    )


def with_point(cell: str, commas: bool) -> str:
    if _UNCLEAR.fullmatch(cell) and ("." if commas else ",") in cell:
        raise ValueError(
            f"{cell} may have a decimal mark or a thousands separator. "
            "Save numbers without thousands separators, with one decimal mark throughout."
        )
    if not _UNCLEAR.fullmatch(cell) and (grouped := _GROUPED.fullmatch(cell)):
        return grouped[1].replace(grouped[2], "") + (f".{grouped[3]}" if grouped[3] else "")
    return cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell
