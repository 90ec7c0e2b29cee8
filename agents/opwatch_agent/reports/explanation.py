"""An explanation for the terminal, or as Markdown."""

from collections.abc import Iterator

import typer
from rich.table import Table

from opwatch_agent.reports import Format
from opwatch_agent.terminal import out, plain, print_table
from opwatch_agent.wire import units
from opwatch_agent.wire.explanation import ChangedFunction, Explanation, TimeProfile
from opwatch_agent.wire.markdown import clue_list, code, inline_code, prose
from opwatch_agent.wire.text import clipped

_MOST_FUNCTIONS, _MOST_TIMES, _MOST_FIGURES = 10, 8, 4
_LONGEST_NAME = 70
_DIFF_STYLES = {"-": "red", "+": "green"}

_Rows = list[list[str]]


def show(explanation: Explanation) -> None:
    """The clues come last, where the eye lands in a terminal or a job's log."""
    for rows in _tables(explanation):
        table = Table(*rows[0], box=None, pad_edge=False)
        for row in rows[1:]:
            table.add_row(*map(plain, row))
        print_table(table)
        out.print()
    for function in explanation.functions:
        if function.code:
            out.print(plain(_title(function), "bold"), soft_wrap=True)
            for line in _unified(function):
                out.print(plain(line, _DIFF_STYLES.get(line[0], "")), soft_wrap=True)
            out.print()
    for note in _notes(explanation):
        out.print(plain(note, "yellow"), soft_wrap=True)
    out.print(plain(explanation.summary), soft_wrap=True)
    for number, clue in enumerate(explanation.clues, 1):
        out.print(plain(f"{number}. {clue.text}", "bold" if number == 1 else ""), soft_wrap=True)


def print_below(explanation: Explanation, format: Format) -> None:
    """Add it to a report that has been printed. JSON holds it already, and JUnit has no place."""
    if format == Format.TABLE:
        out.print()
        show(explanation)
    elif format == Format.MARKDOWN:
        typer.echo(f"\n{markdown(explanation)}".encode(), nl=False)


def markdown(explanation: Explanation) -> str:
    blocks = [clue_list([clue.text for clue in explanation.clues]), prose(explanation.summary)]
    blocks += map(prose, _notes(explanation))
    for heading, *rows in _tables(explanation):
        cells = [[code(name), *map(prose, rest)] for name, *rest in rows]
        lines = [heading, ["---"] * len(heading), *cells]
        blocks.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
    for function in explanation.functions:
        if function.code:
            # Each line begins with its mark, so none can close the fence.
            blocks += [
                inline_code(_title(function)),
                "\n".join(["```diff", *_unified(function), "```"]),
            ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _tables(explanation: Explanation) -> Iterator[_Rows]:
    """Each with its heading as the first row."""
    if explanation.functions:
        yield [
            ["Function", "File", "Arch", "Change"],
            *(
                [clipped(row.name, _LONGEST_NAME), row.file, row.arch, _figures(row)]
                for row in explanation.functions[:_MOST_FUNCTIONS]
            ),
        ]
    if explanation.profile and explanation.profile.functions:
        yield _time_rows(explanation.profile)


def _time_rows(profile: TimeProfile) -> _Rows:
    heading = ["Time in", "File", "Code", "Before", "After", "Saved" if profile.saved else "Added"]
    return [heading] + [
        [
            clipped(time.name or "(unnamed)", _LONGEST_NAME),
            time.file,
            time.code,
            units.show(time.before, "s"),
            units.show(time.after, "s"),
            f"{time.added_share:.0%}" if time.added_share else "",
        ]
        for time in profile.functions[:_MOST_TIMES]
    ]


def _figures(function: ChangedFunction) -> str:
    moved = [f"{name}: {before:,} → {after:,}" for name, before, after in function.moved_figures()]
    return "; ".join(moved[:_MOST_FIGURES]) or function.change


def _notes(explanation: Explanation) -> Iterator[str]:
    if (more := len(explanation.functions) - _MOST_FUNCTIONS) > 0:
        yield f"The table leaves out {more:,} more, which --format json lists."
    if explanation.profile and explanation.profile.note:
        yield explanation.profile.note
    yield from explanation.warnings


def _unified(function: ChangedFunction) -> Iterator[str]:
    added: list[str] = []
    for line in function.code:
        if line.mark == "changed":
            yield from [f"-{line.before}"] if line.before else []
            added += [f"+{line.after}"] if line.after else []
        else:
            yield from [*added, "@@" if line.mark == "gap" else f" {line.after}"]
            added = []
    yield from added


def _title(function: ChangedFunction) -> str:
    return f"{function.name} in {function.file}, {function.arch}"
