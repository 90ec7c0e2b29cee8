"""The two consoles, data on stdout and messages on stderr, where users' text stays text."""

from rich.console import Console
from rich.text import Text

from opwatch_agent.wire.text import printable as printable

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def plain(text: str, style: str = "") -> Text:
    """Users' text as a table cell or a label."""
    return Text(printable(text), style=style)


def say(message: str, style: str = "") -> None:
    """Print a message on stderr. Its lines are not wrapped, so that addresses stay whole."""
    for line in message.split("\n"):
        err.print(plain(line, style), soft_wrap=True)


def warn(message: str) -> None:
    say(f"warning: {message}", "yellow")
