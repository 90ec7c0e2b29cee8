"""The two consoles, data on stdout and messages on stderr, where users' text stays text."""

import re

from rich.console import Console
from rich.text import Text

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)

# Control codes, the marks that reorder text, and what is left of bytes that were not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line in which each control code is spelled out, so that a terminal cannot obey it."""
    return _UNPRINTABLE.sub(lambda code: code[0].encode("unicode_escape").decode(), text)


def plain(text: str, style: str = "") -> Text:
    """Users' text as a table cell or a label."""
    return Text(printable(text), style=style)


def say(message: str, style: str = "") -> None:
    """Print a message on stderr. Its lines are not wrapped, so that addresses stay whole."""
    for line in message.split("\n"):
        err.print(plain(line, style), soft_wrap=True)


def warn(message: str) -> None:
    say(f"warning: {message}", "yellow")
