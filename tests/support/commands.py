"""The `opwatch` command in the tests' own process, which is much quicker than a real one."""

import io
import os
import sys
from dataclasses import dataclass
from unittest import mock

from opwatch.cli import main


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: str
    stderr: str


def opwatch(database_url, *arguments, stdin=b"", check=True):
    streams = {
        "stdin": io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin))),
        "stdout": io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True),
        "stderr": io.TextIOWrapper(io.BytesIO(), "utf-8", "backslashreplace", write_through=True),
    }
    with (
        mock.patch.dict(os.environ, OPWATCH_DATABASE_URL=database_url),
        mock.patch.multiple(sys, argv=["opwatch", *map(str, arguments)], **streams),
    ):
        try:
            main()
        except SystemExit as end:
            status = end.code
    texts = [streams[name].buffer.getvalue().decode() for name in ("stdout", "stderr")]
    outcome = Outcome(status, *texts)
    assert not check or status == 0, outcome.stderr
    return outcome


def refusal(database_url, *arguments, **options):
    """The message of a command that must fail."""
    outcome = opwatch(database_url, *arguments, check=False, **options)
    assert (outcome.status, outcome.stdout) == (2, "")
    return outcome.stderr
