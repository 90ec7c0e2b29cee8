"""Triton's `perf_report`: the CSV of `save_path`, and the table of `print_data`.

Both have a column for each argument that varies, and then one for each provider.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, pairwise
from pathlib import PureWindowsPath
from unicodedata import normalize

from opwatch.errors import Invalid
from opwatch.importers import csvtext, unknown, values
from opwatch.importers.rows import Collector, Draft
from opwatch.importers.source import Format, Source
from opwatch_agent.wire import Scalar, units

_NUMBER = re.compile(r"[-+]?(?:\d[\d.,' ]*+(?:e[-+]?\d++)?|nan|inf)", re.IGNORECASE)
_WHOLE = re.compile(r"-?\d++(?:\.0*+)?")
_PROVIDER = re.compile(
    r"triton|torch|cu(?:blas|dnn|tlass|da)|rocblas|flash|liger|hugging|eager|naive|baseline|apex",
    re.IGNORECASE,
)
_NAME = re.compile(r"[^(\[-]")
_WORD = re.compile(r"\S++")
_LABEL_WORD = re.compile(r"[^\s()\[\]]++")
_MOST_TITLE_LINES = 20
_MOST_COLUMNS = 200


@dataclass
class _Table:
    name: str
    headings: list[str]
    rows: list[tuple[int, list[str]]] = field(default_factory=list)


def _csv_header(source: Source) -> csvtext.Header | None:
    """The first line of names that has a row of numbers below it."""
    lines = (line for line in source.lines() if line[1].strip(",;\t"))
    for (number, line), (_, below) in pairwise(islice(lines, _MOST_TITLE_LINES)):
        heads = zip(csvtext.headers_on(number, line), csvtext.headers_on(0, below), strict=False)
        for head, row in heads:
            names = head.headings
            if (
                1 < len(row.headings) <= len(names) <= _MOST_COLUMNS
                and all(map(_NAME.match, names[1:]))
                and not _NUMBER.fullmatch(names[0] or names[1])
                and any(map(_NUMBER.fullmatch, row.headings[1:]))
                and (_NUMBER.fullmatch(row.headings[0]) or _PROVIDER.search(line))
            ):
                return head
    return None


def _printed(source: Source, collector: Collector) -> Iterator[_Table]:
    """pandas prints each table below its name, with the rows numbered and set flush right."""
    title = header = ""
    table: _Table | None = None
    ends: list[int] = []
    for number, line in source.log_lines():
        index = line.split(maxsplit=1)[0]
        if index == "0" and title.endswith(":") and header.startswith("  "):
            ends = [word.end() for word in _WORD.finditer(line)]
            # A cell such as (64, 64) holds a space, but not below the end of a heading.
            ends[1:] = [end for end in ends[1:] if _ends_word(header, end)]
            table = _Table(title[:-1].strip(), _cut(header, ends))
            if header.endswith("\\") or line.endswith("\\"):
                collector.leave_out(number, "pandas wrapped this wide table. Import the CSV.")
                table = None
            elif len(table.headings) > 1 and ends[-1] == len(header):
                yield table
            else:
                table = None
        if table and (index.isdecimal() or index == ".."):
            if "..." in line or index == "..":
                collector.leave_out(number, "pandas left rows or columns out. Import the CSV.")
            elif len(line) != ends[-1]:
                collector.leave_out(number, "the row is cut off")
            else:
                # A row's number is set flush left, so from the eleventh it is wider than the first.
                table.rows.append((number, _cut(line, [len(index), *ends[1:]])))
        else:
            table = None
        title, header = header, line


def _ends_word(line: str, end: int) -> bool:
    return line[end - 1 : end].strip() != "" and line[end : end + 2].strip() == ""


def _cut(line: str, ends: list[int]) -> list[str]:
    return [line[start:end].strip() for start, end in pairwise(ends)]


def _recognises(source: Source) -> bool:
    return any(_printed(source, Collector())) or bool(_csv_header(source))


def _read(source: Source, collector: Collector) -> None:
    tables = list(_printed(source, collector))
    if not tables and (head := _csv_header(source)):
        # The file is named after the plot, which nothing in it names.
        file = PureWindowsPath(source.name.removesuffix(".gz"))
        name = file.stem if file.suffix.lower() == ".csv" else "perf_report"
        tables = [_csv_table(source, head, name, collector)]
    for table in tables:
        _add_table(table, collector)


def _csv_table(source: Source, head: csvtext.Header, name: str, collector: Collector) -> _Table:
    rows = [row for row in csvtext.rows(source, collector, head) if row[1] != head.headings]
    if rows and not source.text.endswith("\n") and _ends_early([cells for _, cells in rows]):
        collector.leave_out(rows.pop()[0], "the row is cut off")
    commas = csvtext.has_decimal_commas((cell for _, cells in rows for cell in cells), head)
    # A column without a heading is pandas' index.
    used = [at for at, column in enumerate(head.columns) if column and column not in csvtext.NOTES]
    table = _Table(name, [normalize("NFKC", head.headings[at]) for at in used])
    for line, cells in rows:
        with collector.at(line):
            if fault := csvtext.misfit(cells, head.columns):
                raise ValueError(fault)
            if cells[0].lower() in ("total", "sum", "average", "mean"):
                raise ValueError("a row that sums up the others")
            plain = [csvtext.with_point(normalize("NFKC", cells[at]), commas) for at in used]
            table.rows.append((line, plain))
    return table


def _ends_early(rows: list[list[str]]) -> bool:
    """Whether the last cell is shorter than the number of decimals that pandas pads all to."""
    *others, last = [cell for cells in rows[-10:] for cell in cells[-2:]]
    decimals = {len(cell.partition(".")[2]) for cell in others if cell}
    return len(decimals) == 1 and len(last.partition(".")[2]) < decimals.pop()


def _add_table(table: _Table, collector: Collector) -> None:
    if len(table.headings) < 2 or _starts_with_a_provider(table):
        raise Invalid(
            "a table of Triton's perf_report has its arguments first, and then its providers. "
            f"Put the columns in that order, or {unknown.PLAIN_CSV}"
        )
    providers, unit = _labelled_providers(table.headings, collector.unit)
    count = len(table.headings) - len(providers) if providers else _count_arguments(table)
    arguments, providers = table.headings[:count], providers or table.headings[count:]
    if not (unit := unit or collector.unit):
        raise Invalid(
            f"the file seems to be a table of Triton's perf_report, with the params "
            f"{', '.join(arguments)!r:.200} and the providers {', '.join(providers)!r:.200}. "
            "It names no unit: pass --unit, such as --unit GB/s or --unit ms (in a watch file, "
            f"`unit`). For another tool's table, {unknown.PLAIN_CSV}"
        )
    if collector.unit and units.parse(collector.unit) != units.parse(unit):
        collector.warn(f"the table names its own unit, {unit!r}, so --unit is not used")
    for line, cells in table.rows:
        params = dict(zip(arguments, map(_argument, cells), strict=False))
        for provider, cell in zip(providers, cells[count:], strict=True):
            with collector.at(line):
                collector.add(
                    Draft(),
                    suite="triton",
                    name=table.name,
                    backend=provider,
                    params=params,
                    unit=unit,
                    value=values.number(cell or "nan", f"the value of {provider}"),
                )


def _starts_with_a_provider(table: _Table) -> bool:
    is_named = [bool(_PROVIDER.search(table.headings[at])) for at in (0, -1)]
    is_whole = [all(_WHOLE.fullmatch(cells[at]) for _, cells in table.rows) for at in (0, -1)]
    return is_named == [True, False] and is_whole == [False, True]


def _labelled_providers(headings: list[str], stated: str | None) -> tuple[list[str], str | None]:
    """In newer versions a provider's heading ends in the plot's y label, as in "Torch (GB/s)"."""
    last, depth = headings[-1], 0
    for start in reversed(range(len(last) if last.endswith(")") else 0)):
        depth += {")": 1, "(": -1}.get(last[start], 0)
        if depth == 0:
            label = last[start + 1 : -1]
            words = [label, *reversed(_LABEL_WORD.findall(label))]
            words += [word.replace("/S", "/s") for word in words]
            unit = next((word for word in words if units.parse(word).better), None)
            if unit or label in ("", stated):
                suffix = last[start:]
                names = [name for name in headings[1:] if name.endswith(suffix)]
                if names == headings[-len(names) :]:
                    return [name.removesuffix(suffix).strip() for name in names], unit
            break
    return [], None


def _count_arguments(table: _Table) -> int:
    """An argument is text, or whole, or the same throughout. A measurement seldom is."""
    count = 1
    for at, heading in enumerate(table.headings[1:-1], 1):
        cells = {cells[at] for _, cells in table.rows}
        if _PROVIDER.search(heading):
            break
        is_text = not any(not cell or _NUMBER.fullmatch(cell) for cell in cells)
        is_whole = at == count and all(map(_WHOLE.fullmatch, cells))
        is_fixed = at == count and len(cells) == 1 and len(table.rows) > 2 and cells != {""}
        if is_text or is_whole or is_fixed:
            count = at + 1
    return count


def _argument(cell: str) -> Scalar:
    """pandas pads a number with zeros, to a precision that differs between versions."""
    if re.fullmatch(r"-?\d++(?:\.\d++)?(?:[eE][-+]?\d++)?", cell):
        cell = f"{float(cell):.15g}"
    return values.scalar(cell.capitalize() if cell.lower() in ("true", "false") else cell)


FORMAT = Format("triton", _recognises, _read, is_last_resort=True)
