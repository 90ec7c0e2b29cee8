"""A report as GitHub's Markdown, for a pull request or a job summary."""

import re
from collections.abc import Sequence
from urllib.parse import quote

from opwatch_agent.wire.answers import Difference
from opwatch_agent.wire.report import NUMERIC_COLUMNS, Report, cells, columns
from opwatch_agent.wire.text import clipped, printable

# With two tables and the notes this stays within a GitHub comment's 65,536 characters.
_LONGEST_PART = 18_000
_LONGEST_TEXT = 300
_LONGEST_REASON = 2000
_LONGEST_CLUE = 600
_NAMES = ("Case", "Device")
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$!]|^[-+#=]|(?<=\d)[.)](?= )")
# GitHub makes mentions, references, emoji and links of these, backslashes or not.
_LINKED = re.compile(r"[@#]|:(?=\S)|www(?=\.)|\bGH(?=-\d)", re.IGNORECASE)
_MENTION = re.compile(r"((?<![A-Za-z0-9])@[\w/@-]+)")
_WORD_JOINER = "\u2060"


def render(report: Report, link: str | None = None) -> str:
    """What changed comes first, and what did not is folded away. `link` leads to the full page."""
    rows = report.ranked()
    notable = [row for row in rows if row.verdict != "unchanged" or row.fails_gate]
    unchanged = [row for row in rows if row.verdict == "unchanged" and not row.fails_gate]
    blocks = [
        f"### {prose(report.heading)}",
        prose(report.reason, _LONGEST_REASON),
        clue_list(report.clues),
        _bounded([f"- {prose(note)}" for note in report.notes]),
        f"{report.tally}.",
        _table(notable, report.base),
    ]
    if left_out := report.total - len(rows):
        blocks.append(
            f"{left_out:,} less notable series {'is' if left_out == 1 else 'are'} not listed."
        )
    if unchanged:
        summary = f"<details><summary>{len(unchanged):,} unchanged</summary>"
        blocks += [summary, _table(unchanged, report.base), "</details>"]
    if link:
        blocks.append(f"[The whole comparison]({quote(link, safe=':/?&=%#')})")
    return "\n\n".join(filter(None, blocks)) + "\n"


def clue_list(clues: Sequence[str]) -> str:
    lines = [f"{number}. {prose(clue, _LONGEST_CLUE)}" for number, clue in enumerate(clues, 1)]
    return "\n".join(["**What changed in the code**", "", *lines]) if lines else ""


def _table(rows: Sequence[Difference], base: str | None) -> str:
    if not rows:
        return ""
    table = [cells(row, base) for row in rows]
    names = columns(table)
    rules = ["---:" if name in NUMERIC_COLUMNS else "---" for name in names]
    body = [_line([_cell(name, row[name]) for name in names]) for row in table]
    return "\n".join([_line(names), _line(rules), _bounded(body)])


def _bounded(lines: list[str]) -> str:
    length = 0
    for count, line in enumerate(lines):
        length += len(line) + 1
        if length > _LONGEST_PART:
            return "\n".join([*lines[:count], "", f"And {len(lines) - count:,} more."])
    return "\n".join(lines)


def _line(texts: list[str]) -> str:
    return f"| {' | '.join(texts)} |"


def _cell(column: str, text: str) -> str:
    return code(text) if text and column in _NAMES else prose(text)


def code(text: str) -> str:
    """For a table's cell. Anywhere else the backslash before a pipe would show."""
    return inline_code(text).replace("|", r"\|")


def inline_code(text: str) -> str:
    text = clipped(printable(text), _LONGEST_TEXT)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def prose(text: str, longest: int = _LONGEST_TEXT) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", clipped(printable(text), longest).strip())
    return _LINKED.sub(rf"\g<0>{_WORD_JOINER}", escaped)


def searchable(text: str) -> str:
    """Text that gains no hidden marks, so that a search finds it and `#123` stays a link.

    A mention is set as code, which notifies nobody.
    """
    parts = _MENTION.split(printable(text).strip())
    return "".join(
        code(part) if index % 2 else _MARKUP.sub(r"\\\g<0>", part)
        for index, part in enumerate(parts)
    )
