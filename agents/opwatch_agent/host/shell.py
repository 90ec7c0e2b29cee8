"""Running a user's shell command so that nothing of it outlives the command, or the agent."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

TAIL_BYTES = 8000
# Without these, a command can neither act as the agent nor upload its results a second time.
WITHHELD = ("OPWATCH_TOKEN", "OPWATCH_URL")
_LIFELINE = Path(__file__).with_name("lifeline.sh")


@dataclass(frozen=True)
class Exit:
    # Empty if the command succeeded. Else it completes "the build ...".
    problem: str
    # The end of what it printed.
    log: str
    timed_out: bool


def run_shell(
    command: str,
    folder: Path,
    *,
    timeout: float | None,
    env: Mapping[str, str],
    stdout: IO[bytes] | None = None,
) -> Exit:
    """Run a command in a process group of its own, and end the whole group afterwards.

    Standard output goes to `stdout` if that is given, and otherwise into the log.
    """
    inherited = {name: value for name, value in os.environ.items() if name not in WITHHELD}
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            ["/bin/sh", _LIFELINE, command],
            cwd=folder,
            env=inherited | dict(env),
            stdin=subprocess.PIPE,
            stdout=stdout or log,
            stderr=log,
            start_new_session=True,
        ) as shell,
    ):
        try:
            problem, timed_out = _describe(shell.wait(timeout)), False
        except subprocess.TimeoutExpired:
            problem, timed_out = f"was stopped after its timeout of {timeout:g} s", True
        finally:
            # macOS answers with a permission error for a group that holds only zombies.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(shell.pid, signal.SIGKILL)
        return Exit(problem, tail(log), timed_out)


def tail(file: IO[bytes]) -> str:
    """The end of a file, as text that a run document may hold."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - TAIL_BYTES))
    return file.read(TAIL_BYTES).decode(errors="replace").replace("\0", "")


def _describe(status: int) -> str:
    if status < 0:
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}" if status else ""
