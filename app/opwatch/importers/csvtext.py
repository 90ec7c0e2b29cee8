"""CSV as tools and spreadsheets save it: any of three separators, below a banner or a title."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from opwatch.errors import Invalid
from opwatch.importers.jsontext import Record
from opwatch.importers.rows import Collector
from opwatch.importers.source import Source

_SEPARATORS = ",;\t"
_LONGEST_HEADER = 10_000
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


def header(source: Source, *required: str) -> Header | None:
    """The first line that names all these columns."""
    if not source.mentions(*(word for name in required for word in name.split("_"))):
        return None
    lines = enumerate(source.text.split("\n"), 1)
    return next(filter(None, (_as_header(*line, required) for line in lines)), None)


def _as_header(number: int, line: str, required: Collection[str]) -> Header | None:
    folded = line.lower().replace(" ", "_") if len(line) <= _LONGEST_HEADER else ""
    if not all(name in folded for name in required):
        return None
    for separator in _SEPARATORS:
        columns, units = [], {}
        for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True)):
            with_unit = _UNIT.fullmatch(cell.strip())
            columns.append(_column(with_unit[1] if with_unit else cell))
            if with_unit:
                units[columns[-1]] = with_unit[2].strip()
        if {*required} <= {*columns}:
            while not columns[-1]:
                columns.pop()
            return Header(number, separator, columns, units)
    return None


def _column(cell: str) -> str:
    return "_".join(cell.lower().split())


def records(
    source: Source, collector: Collector, *required: str, numbers: Collection[str], least: int = 0
) -> Iterator[Record]:
    """The rows below each such header, as text. A row needs `least` cells, or else all.

    The columns in `numbers` show which decimal mark the file uses, which becomes a point.
    """
    rows = []
    for record in _rows(source, collector, required, least):
        rows.append(record)
        collector.check_count(len(rows))
    commas = any(_proves_commas(row.get(key, ""), sep) for row, sep in rows for key in numbers)
    for row, _ in rows:
        with collector.at(row.line):
            for key, cell in row.items():
                if key in numbers or (commas and key != "name" and _DECIMAL_COMMA.fullmatch(cell)):
                    row[key] = _with_point(cell, commas)
            yield row


def _rows(
    source: Source, collector: Collector, required: Collection[str], least: int
) -> Iterator[tuple[Record, str]]:
    head = header(source, *required)
    if head is None:
        return
    lines = [f"{line}\n" for line in source.text.split("\n")[head.line - 1 :]]
    first = head.line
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
        if again := _as_header(first + start, lines[start], required):
            head = _without_repeats(again)
        elif any(cells):
            if fault := _misfit(cells, head.columns, least):
                collector.leave_out(first + start, fault)
            else:
                pairs = zip(head.columns, cells, strict=False)
                yield Record((pair for pair in pairs if pair[0]), first + start), head.separator


def _without_repeats(head: Header) -> Header:
    if repeated := [name for name, count in Counter(head.columns).items() if name and count > 1]:
        raise Invalid(f"line {head.line}: two columns are named {repeated[0]!r:.60}. Rename one.")
    return head


def _misfit(cells: list[str], columns: list[str], least: int) -> str | None:
    named = len(columns)
    if len(cells) < (least or named):
        return f"the row has only {len(cells)} of the header's {named} cells"
    if any(cells[named:]):
        return f"the row has more cells than the header's {named}. Is a separator unquoted?"
    return None


def _proves_commas(cell: str, separator: str) -> bool:
    """Semicolons separate cells where the comma is the decimal mark. Elsewhere 1,234 is unclear."""
    return bool(_DECIMAL_COMMA.fullmatch(cell)) and (
        separator == ";" or not _UNCLEAR.fullmatch(cell)
    )


def _with_point(cell: str, commas: bool) -> str:
    if _UNCLEAR.fullmatch(cell) and ("." if commas else ",") in cell:
        raise ValueError(
            f"{cell} may have a decimal mark or a thousands separator. "
            "Save numbers without thousands separators, with one decimal mark throughout."
        )
    if not _UNCLEAR.fullmatch(cell) and (grouped := _GROUPED.fullmatch(cell)):
        return grouped[1].replace(grouped[2], "") + (f".{grouped[3]}" if grouped[3] else "")
    return cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell
