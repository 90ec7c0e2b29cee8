"""A report as a table for the terminal."""

from rich import box
from rich.table import Table

from opwatch_agent.terminal import out, plain, print_table
from opwatch_agent.wire import doubt
from opwatch_agent.wire.answers import Difference
from opwatch_agent.wire.report import NUMERIC_COLUMNS, Report, case, cells, columns, place

_MOST_MESSAGES = 3
_MESSAGE_LINES = 15
_STYLES = {
    "pass": "green",
    "improvement": "green",
    "fail": "red",
    "regression": "red",
    "wrong": "red",
    "failed": "red",
    "pending": "yellow",
    "no_baseline": "yellow",
    "inconclusive": "yellow",
}


def show(report: Report, most_rows: int | None = None) -> None:
    """The verdict comes last, where the eye lands in a terminal or a job's log."""
    rows = report.ranked()
    if most_rows and report.total > most_rows:
        rows = list(filter(doubt.is_notable, rows))[:most_rows]
    if rows:
        _show_rows(rows, report.base)
    if len(rows) < report.total:
        shown = f"These are the worst {len(rows):,}" if rows else "Nothing stands out"
        out.print(f"{shown} among {report.total:,} series. --all lists them all.", soft_wrap=True)
    for line in [*report.notes, f"{report.tally}."]:
        out.print(plain(line), soft_wrap=True)
    style = f"bold {_STYLES.get(report.verdict or '', '')}"
    out.print(plain(report.heading, style), soft_wrap=True)
    if report.reason:
        out.print(plain(report.reason), soft_wrap=True)
    for number, clue in enumerate(report.clues, 1):
        out.print(plain(f"{number}. {clue}"), soft_wrap=True)


def _show_rows(rows: list[Difference], base: str | None) -> None:
    texts = [cells(row, base) for row in rows]
    names = [name for name in columns(texts) if name != "Why"]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in names:
        numeric = name in NUMERIC_COLUMNS
        table.add_column(
            name,
            justify="right" if numeric else "left",
            no_wrap=numeric or name == "Verdict",
            overflow="fold",
        )
    for row, text in zip(rows, texts, strict=True):
        styles = {"Verdict": _style(row)}
        table.add_row(*(plain(text[name], styles.get(name, "")) for name in names))
    print_table(table)
    out.print()
    _show_reasons(texts)
    _show_messages(rows)


def _style(row: Difference) -> str:
    return "red" if row.fails_gate else "yellow" if row.lost else _STYLES.get(row.verdict, "")


def _show_reasons(texts: list[dict[str, str]]) -> None:
    """Each reason once, below the table, where it does not squeeze the names."""
    by_reason: dict[str, list[dict[str, str]]] = {}
    for text in texts:
        if text["Why"]:
            by_reason.setdefault(text["Why"], []).append(text)
    for reason, (first, *others) in by_reason.items():
        subject = " on ".join(filter(None, [first["Case"], first["Device"]]))
        more = f" and {len(others):,} more" if others else ""
        out.print(plain(f"{subject}{more}: {reason}", "dim"), soft_wrap=True)


def _show_messages(rows: list[Difference]) -> None:
    """Why the first faults happened, so that a CI job's log holds the compiler's error."""
    for row in [row for row in rows if row.message][:_MOST_MESSAGES]:
        first, *rest = (row.message or "").splitlines()
        for line in (
            f"{case(row.series)} on {place(row.series)} said: {first}",
            *rest[-_MESSAGE_LINES:],
        ):
            out.print(plain(line), soft_wrap=True)
        out.print()
