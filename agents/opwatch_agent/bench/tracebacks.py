"""Tracebacks that start in the user's file, for exceptions and for crashes and hangs."""

from __future__ import annotations

import re
import traceback
from collections.abc import Sequence
from pathlib import Path

_HEADING = "Traceback (most recent call last):\n"
_OWN_FOLDER = str(Path(__file__).parent)
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_MOST_CHARACTERS = 8000


def describe_exception(error: BaseException, file: str) -> str:
    """The exception in a line, and then its traceback."""
    summary = traceback.TracebackException.from_exception(error)
    summary.stack[:] = _from_the_users_file(summary.stack, file)
    text = "".join(summary.format()).rstrip()
    if len(text) > _MOST_CHARACTERS:
        text = f"{text[: _MOST_CHARACTERS // 2]}\n...\n{text[-_MOST_CHARACTERS // 2 :]}"
    first_line = f"{type(error).__name__}: {error}".splitlines()[0].rstrip(": ")[:300]
    return first_line if text == first_line else f"{first_line}\n{text}"


def describe_dump(dump: str, file: str) -> str:
    """Where the user's code stood, from what `faulthandler` wrote. Empty if that does not say."""
    for thread in reversed(dump.split("\n\n")):
        frames = [
            traceback.FrameSummary(_unescaped(path), int(line), _unescaped(name))
            for path, line, name in reversed(_DUMPED_FRAME.findall(thread))
        ]
        if shown := _from_the_users_file(frames, file):
            return _HEADING + "".join(traceback.format_list(shown)).rstrip()
    return ""


def _from_the_users_file(
    frames: Sequence[traceback.FrameSummary], file: str
) -> list[traceback.FrameSummary]:
    """Leaves out the agent's frames, and the import system's."""
    foreign = [f for f in frames if not f.filename.startswith((_OWN_FOLDER, "<frozen "))]
    return foreign[next((index for index, f in enumerate(foreign) if f.filename == file), 0) :]


def _unescaped(text: str) -> str:
    """`faulthandler` writes every character beyond ASCII as an escape."""
    return text.encode().decode("unicode_escape", errors="replace")
