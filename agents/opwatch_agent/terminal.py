"""The two consoles, data on stdout and messages on stderr, where users' text stays text."""

from rich.console import Console, RenderableType
from rich.segment import Segments
from rich.text import Text

from opwatch_agent.wire.text import printable as printable

# A log or a pipe has no width of its own, and a row that stays on one line can be searched.
_UNBOUNDED = 100_000

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def plain(text: str, style: str = "") -> Text:
    """Users' text as a table cell or a label."""
    return Text(printable(text), style=style)


def print_table(table: RenderableType) -> None:
    options = out.options if out.is_terminal else out.options.update_width(_UNBOUNDED)
    out.print(Segments(out.render(table, options)), crop=False)


def say(message: str, style: str = "") -> None:
    """Print a message on stderr. Its lines are not wrapped, so that addresses stay whole."""
    for line in message.split("\n"):
        err.print(plain(line, style), soft_wrap=True)


def warn(message: str) -> None:
    say(f"warning: {message}", "yellow")
