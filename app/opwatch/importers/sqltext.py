"""The rows of SQL that llama.cpp's tools print, and of a SQLite file that holds them.

No statement or view of the input is ever run.
"""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from opwatch.errors import Invalid
from opwatch.importers.jsontext import Record
from opwatch.importers.rows import Collector
from opwatch.importers.source import Source

_INSERT = re.compile(r'INSERT INTO "?(\w++)"?\s*+', re.IGNORECASE)
_STATEMENT = re.compile(r"\(([^()]*+)\)\s*+VALUES\s*+\('(.*)'\);?", re.IGNORECASE)
# The tools quote every value and escape nothing, so only this shows where one ends.
_BETWEEN_VALUES = re.compile(r"', ?'")
_DAMAGED = "the statement is cut off, or is not as the tool prints it"


def holds(source: Source, tables: tuple[str, ...], column: str) -> bool:
    """Whether the file makes or fills one of the tables, which has this column."""
    if source.is_database:
        with _opened(source) as database:
            return any(column in _columns(database, table) for table in tables)
    names = "|".join(tables)
    statement = rf'(?:INSERT INTO|CREATE TABLE IF NOT EXISTS) "?(?:{names})\b'
    return source.mentions(column) and bool(re.search(statement, source.text, re.IGNORECASE))


def records(source: Source, collector: Collector, tables: tuple[str, ...]) -> Iterator[Record]:
    """Each row, as text. A database's rows are numbered as if they were lines."""
    if source.is_database:
        yield from _stored(source, tables)
        return
    for number, line in source.lines():
        # Error output can precede the statement on its line.
        insert = _INSERT.search(line)
        if not insert:
            if line.upper().startswith("INSERT") or "VALUES ('" in line:
                collector.leave_out(number, _DAMAGED)
            continue
        statement = _STATEMENT.fullmatch(line, insert.end())
        if insert[1].lower() not in tables:
            collector.leave_out(number, f"an insert into the table {insert[1]}")
        elif not statement:
            collector.leave_out(number, _DAMAGED)
        else:
            columns = [column.strip().lower() for column in statement[1].split(",")]
            cells = _BETWEEN_VALUES.split(statement[2])
            if len(cells) == len(columns):
                yield Record(zip(columns, cells, strict=True), number)
            else:
                collector.leave_out(number, f"{len(cells)} values for {len(columns)} columns")


@contextmanager
def _opened(source: Source) -> Iterator[sqlite3.Connection]:
    # A database in memory cannot use a write-ahead log, which these two bytes would ask for.
    image = source.data[:18] + b"\1\1" + source.data[20:]
    try:
        with closing(sqlite3.connect(":memory:")) as database:
            database.deserialize(image)
            database.execute("PRAGMA trusted_schema = OFF")
            # SQLite would read the missing end of a page as zeros.
            query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            if len(image) < database.execute(query).fetchone()[0]:
                raise sqlite3.DatabaseError("it ends in the middle of a page")
            yield database
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise Invalid(f"the SQLite database is cut off or damaged: {error}") from None


def _columns(database: sqlite3.Connection, table: str) -> list[str]:
    """A plain table's stored columns: those of a view, or generated ones, would run its SQL."""
    query = "SELECT 1 FROM pragma_table_list(?) WHERE type = 'table'"
    if not database.execute(query, [table]).fetchone():
        return []
    return [name for (name,) in database.execute("SELECT name FROM pragma_table_info(?)", [table])]


def _stored(source: Source, tables: tuple[str, ...]) -> list[Record]:
    rows: list[Record] = []
    with _opened(source) as database:
        for table in tables:
            if columns := _columns(database, table):
                quoted = ", ".join('"' + column.replace('"', '""') + '"' for column in columns)
                for row in database.execute(f"SELECT {quoted} FROM {table} NOT INDEXED"):
                    pairs = zip(columns, row, strict=True)
                    cells = ((key.lower(), str(cell)) for key, cell in pairs if cell is not None)
                    rows.append(Record(cells, len(rows) + 1))
    return rows
