"""Starts a child process, relays its messages, and turns its crash or silence into a Fault."""

import contextlib
import os
import selectors
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from opwatch_agent.backends import OWN_BACKENDS
from opwatch_agent.host.lock import require_posix
from opwatch_agent.host.shell import WITHHELD, tail
from opwatch_agent.measure.messages import MESSAGE, Fault, Message, Request

DEFAULT_TIMEOUT = 120.0
# Loading a large library from a cold disk is no hang, however short the timeout for kernels is.
_START_SECONDS = 60.0
_LONGEST_WAIT = 86_400.0
_EXIT_SECONDS = 5.0
_DUMP_SECONDS = 2.0


@dataclass(frozen=True)
class Supervision:
    timeout: float = DEFAULT_TIMEOUT
    """How many seconds may pass without progress."""
    deadline: float = float("inf")
    """When, by `time.monotonic`, all must be over."""
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Program:
    """How to start a child. Its command gets two more words: the descriptors of the pipe for its
    messages, and of a file to which it may write its stack when a signal ends it."""

    command: Sequence[str]
    request: str
    default_env: Mapping[str, str] = field(default_factory=dict)
    folder: Path | None = None
    describe_stack: Callable[[str], str] | None = None


def run_child(request: Request, supervision: Supervision) -> Generator[Message, None, None]:
    """The messages of a child that runs a backend."""
    # After a check, NumPy's BLAS threads would spin beside the next kernel. A library under test
    # may use BLAS itself, so there the setting stays the user's.
    quiet = {"OPENBLAS_NUM_THREADS": "1"} if request.backend in OWN_BACKENDS else {}
    command = [sys.executable, "-P", "-m", "opwatch_agent.measure.child"]
    return supervise(Program(command, request.model_dump_json(), quiet), supervision)


def supervise(program: Program, supervision: Supervision) -> Generator[Message, None, None]:
    """The child's messages. When they run out comes a Fault, so a caller that is content stops."""
    require_posix()
    inherited = {name: value for name, value in os.environ.items() if name not in WITHHELD}
    reading, writing = os.pipe()
    with (
        os.fdopen(reading, "rb", buffering=0) as pipe,
        tempfile.TemporaryFile() as log,
        tempfile.TemporaryFile() as stack,
    ):
        try:
            child = subprocess.Popen(
                [*program.command, str(writing), str(stack.fileno())],
                cwd=program.folder,
                env={**program.default_env, **inherited, **supervision.env},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[writing, stack.fileno()],
                start_new_session=True,
            )
        finally:
            os.close(writing)
        with child:
            try:
                assert child.stdin
                with contextlib.suppress(BrokenPipeError):
                    os.write(child.stdin.fileno(), program.request.encode() + b"\n")
                yield from map(MESSAGE.validate_json, _lines(pipe, supervision))
                cause = _describe_exit(child)
            except TimeoutError as error:
                cause = str(error)
                if program.describe_stack:
                    child.send_signal(signal.SIGABRT)
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        child.wait(_DUMP_SECONDS)
            finally:
                # macOS answers with a permission error for a group that holds only zombies.
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)
        stack.seek(0)
        dump = stack.read().decode(errors="replace")
        place = program.describe_stack(dump) if program.describe_stack else ""
        yield Fault(message="\n".join(filter(None, [cause, place, tail(log).strip()])))


def _lines(pipe: IO[bytes], supervision: Supervision) -> Iterator[bytes]:
    silence_limit, unfinished = max(supervision.timeout, _START_SECONDS), b""
    with selectors.DefaultSelector() as selector:
        selector.register(pipe, selectors.EVENT_READ)
        while True:
            remaining = supervision.deadline - time.monotonic()
            if remaining <= 0 or not selector.select(min(silence_limit, remaining, _LONGEST_WAIT)):
                late = "was stopped at the bench's timeout"
                raise TimeoutError(
                    late
                    if remaining < silence_limit
                    else f"hung: no progress for {silence_limit:g} s"
                )
            if not (chunk := pipe.read(1 << 16)):
                return
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            yield from lines
            silence_limit = supervision.timeout


def _describe_exit(child: subprocess.Popen[bytes]) -> str:
    try:
        status = child.wait(_EXIT_SECONDS)
    except subprocess.TimeoutExpired:
        return "stopped answering"
    if status == -signal.SIGKILL:
        return "was killed, as happens when the host runs out of memory"
    if status < 0:
        return f"crashed with signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"
