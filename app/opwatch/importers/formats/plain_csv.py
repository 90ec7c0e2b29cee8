"""A CSV with named columns and one result a row. A column of no known name is a param."""

import re
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from functools import cache, partial
from typing import Any
from unicodedata import normalize

from opwatch.errors import Invalid
from opwatch.importers import csvtext, dates, values
from opwatch.importers.csvtext import NOTES
from opwatch.importers.jsontext import Record
from opwatch.importers.rows import Collector, Draft
from opwatch.importers.source import Format, Source
from opwatch_agent.wire import units

_REQUIRED = ("name", "value")
_TEXT = ("name", "suite", "backend", "variant", "version", "metric", "unit", "message")
_WORDS = ("better", "status")
_NUMBERS = ("value", "deviation", "repetitions", "bytes", "operations")
_DATE_ALIASES = ("timestamp", "datetime")
_DATES = ("committed_at", "started_at", "date", *_DATE_ALIASES)
_NOT_PARAMS = {"commit", "branch", "device", *_TEXT, *_WORDS, *_NUMBERS, *NOTES, *_DATES}
# A param with such a heading and fractions below it is most likely measured.
_MEASURED = re.compile(
    r"(?:^|_)(?:std(?:ev|dev|err)?|sd|noise|cv|min|max|mean|median|avg|average|p\d\d|time|latency"
    r"|throughput|bandwidth|[gt]flops|gbps|speedup)(?:_|$)"
)
_FRACTION = re.compile(r"\d*+[.,]\d*[1-9]")
_FLAGS = dict.fromkeys(("true", "yes", "1"), True) | dict.fromkeys(("false", "no", "0"), False)
# What a spreadsheet makes of a short hash such as 1234e56.
_MANGLED_HASH = re.compile(r"\d(?:[.,]\d++)?E\+\d++")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,'\s])\d{3}(?:\1\d{3}){0,3}+")
# Unlike a thousands separator, the comma in a shape such as 128,128 can stand anywhere.
_MAYBE_SHAPE = re.compile(r"[1-9]\d\d(?:,[1-9]\d\d)++")
_EXPONENT = re.compile(r"\d(?:\.\d{1,14})?[eE]\+(?:0?\d|1[0-4])")


def _read(source: Source, collector: Collector) -> None:
    header = csvtext.header(source, *_REQUIRED)
    unit = (header and header.units.get("value")) or collector.unit
    if header and not unit and "unit" not in header.columns:
        raise Invalid(
            f"line {header.line}: the CSV has no units. "
            "Add a column `unit`, head the values like `value (ms)`, or pass --unit."
        )
    table, commas = csvtext.as_written(source, collector, *_REQUIRED, numbers=_NUMBERS)
    columns = defaultdict(list)
    for row in table:
        for key, cell in _filled(row).items():
            columns[key].append(cell)
    stated_dates = {text for key in _DATES for text in columns.get(key, ())}
    read_date = cache(partial(dates.read, day_first=dates.is_day_first(stated_dates)))
    # opwatch 0.1 took these columns for params, and read only ISO dates.
    is_plain = columns.keys().isdisjoint(["verified", *_DATE_ALIASES]) and all(
        map(dates.is_iso, stated_dates)
    )
    integers = {
        key: _integers(key, cells, commas, collector)
        for key, cells in columns.items()
        if key not in _NOT_PARAMS
    }
    for key in integers:
        cells_of_key = (cell for cell in columns[key] if cell not in integers[key])
        if _MEASURED.search(key) and any(map(_FRACTION.match, cells_of_key)):
            collector.warn(
                f"the column {key!r:.60} counts as a param, so each of its values starts a series. "
                "If it is measured, delete it, or head it `deviation` or `note`."
            )
    for row in table:
        with collector.at(row.line):
            tidied = Record({key: _tidy(key, cell, integers) for key, cell in row.items()})
            cells = _filled(csvtext.with_points(tidied, _NUMBERS, commas))
            for alias in _DATE_ALIASES:
                if alias in cells:
                    cells.setdefault("date", cells.pop(alias))
            run = _take_run(cells, read_date)
            flags = {"verified": _FLAGS.get(cells.get("verified", "").lower())}
            if flags["verified"] is not None:
                del cells["verified"]
            collector.add(run, **{"unit": unit} | flags | _take_result(cells))
            if tidied != row or not is_plain:
                with collector.formerly() as former:
                    cells = _filled(csvtext.with_points(row, _NUMBERS, commas))
                    run = _take_run(cells, values.moment)
                    former.add(run, **{"unit": unit} | _take_result(cells))


def _filled(row: Record) -> dict[str, str]:
    return {key: cell for key, cell in row.items() if cell}


def _integers(param: str, cells: list[str], commas: bool, collector: Collector) -> dict[str, str]:
    """Plain spellings for a param's numbers that have thousands separators."""
    decimal_mark = "," if commas else "."
    marks = {cell: grouped[1] for cell in cells if (grouped := _GROUPED.fullmatch(cell))}
    others = {cell for cell in cells if cell not in marks}
    is_numeric = all(map(str.isdecimal, others))
    plain = {}
    for cell, mark in marks.items():
        digits = cell.replace(mark, "")
        if mark == decimal_mark and cell.count(mark) == 1:
            if digits in others or (is_numeric and others):
                collector.warn(
                    f"{cell} in the column {param!r:.60} may have a decimal mark or a thousands "
                    f"separator, and is read as a fraction. If it is {digits}, write it so."
                )
        elif digits in others or is_numeric:
            plain[cell] = digits
    return plain if others or not all(map(_MAYBE_SHAPE.fullmatch, marks)) else {}


def _tidy(key: str, cell: str, integers: dict[str, dict[str, str]]) -> str:
    """One spelling for what keyboards and spreadsheets write in several ways."""
    if key in integers:
        if _EXPONENT.fullmatch(cell):
            return str(float(cell))
        is_flag = cell.lower() in ("true", "false")
        return cell.lower() if is_flag else integers[key].get(cell, cell)
    if key == "unit" and not units.parse(cell).better:
        tidied = normalize("NFKC", cell).removesuffix(".")
        return tidied if units.parse(tidied).better else cell
    return normalize("NFKC", cell) if key in (*_NUMBERS, *_DATES, *_WORDS) else cell


def _take_run(cells: dict[str, str], read_date: Callable[[str | None], datetime | None]) -> Draft:
    sha = cells.pop("commit", None)
    if sha and _MANGLED_HASH.fullmatch(sha):
        raise ValueError(f"a spreadsheet has turned the commit into {sha}. Format it as text.")
    date = cells.pop("date", None)
    return Draft(
        commit=values.commit(sha, committed_at=read_date(cells.pop("committed_at", None))),
        branch=cells.pop("branch", None),
        device=values.device(cells.pop("device", None)),
        started_at=read_date(cells.pop("started_at", date)),
    )


def _take_result(cells: dict[str, str]) -> dict[str, Any]:
    fields: dict[str, Any] = {key: cells.pop(key) for key in _TEXT if key in cells}
    fields |= {key: cells.pop(key).lower() for key in _WORDS if key in cells}
    fields |= {key: values.number(cells.pop(key), key) for key in _NUMBERS if key in cells}
    fields["details"] = {key: cells.pop(key) for key in NOTES if key in cells}
    if "value" not in fields and fields.get("status", "ok") == "ok":
        raise ValueError("the row has no value")
    return fields | {"params": {key: values.scalar(cell) for key, cell in cells.items()}}


FORMAT = Format("csv", lambda source: bool(csvtext.header(source, *_REQUIRED)), _read)
