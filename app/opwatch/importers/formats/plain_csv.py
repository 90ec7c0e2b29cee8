"""A CSV with named columns and one result a row. A column of no known name is a param."""

import re
from typing import Any

from opwatch.errors import Invalid
from opwatch.importers import csvtext, values
from opwatch.importers.jsontext import Record
from opwatch.importers.rows import Collector, Draft
from opwatch.importers.source import Format, Source

_REQUIRED = ("name", "value")
_TEXT = ("name", "suite", "backend", "variant", "version", "metric", "unit", "message")
_WORDS = ("better", "status")
_NUMBERS = ("value", "deviation", "repetitions", "bytes", "operations")
_NOTES = ("note", "notes", "comment", "comments", "remarks")
# What a spreadsheet makes of a short hash such as 1234e56.
_MANGLED_HASH = re.compile(r"\d(?:[.,]\d++)?E\+\d++")


def _read(source: Source, collector: Collector) -> None:
    header = csvtext.header(source, *_REQUIRED)
    unit = header and header.units.get("value")
    if header and not unit and "unit" not in header.columns:
        raise Invalid(
            f"line {header.line}: the CSV has no units. "
            "Add a column `unit`, or head the values like `value (ms)`."
        )
    for row in csvtext.records(source, collector, *_REQUIRED, numbers=_NUMBERS):
        with collector.at(row.line):
            cells = Record((key, cell) for key, cell in row.items() if cell)
            collector.add(_take_run(cells), **{"unit": unit} | _take_result(cells))


def _take_run(cells: Record) -> Draft:
    sha = cells.pop("commit", None)
    if sha and _MANGLED_HASH.fullmatch(sha):
        raise ValueError(f"a spreadsheet has turned the commit into {sha}. Format it as text.")
    date = cells.pop("date", None)
    return Draft(
        commit=values.commit(sha, committed_at=values.moment(cells.pop("committed_at", None))),
        branch=cells.pop("branch", None),
        device=values.device(cells.pop("device", None)),
        started_at=values.moment(cells.pop("started_at", date)),
    )


def _take_result(cells: Record) -> dict[str, Any]:
    fields = {key: cells.pop(key) for key in _TEXT if key in cells}
    fields |= {key: cells.pop(key).lower() for key in _WORDS if key in cells}
    fields |= {key: values.number(cells.pop(key), key) for key in _NUMBERS if key in cells}
    fields["details"] = {key: cells.pop(key) for key in _NOTES if key in cells}
    return fields | {"params": {key: values.scalar(cell) for key, cell in cells.items()}}


FORMAT = Format("csv", lambda source: bool(csvtext.header(source, *_REQUIRED)), _read)
