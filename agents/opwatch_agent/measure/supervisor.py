"""Starts a child process, relays its messages, and turns its crash or silence into a Fault."""

import contextlib
import os
import selectors
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field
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


@dataclass(frozen=True)
class Supervision:
    timeout: float = DEFAULT_TIMEOUT
    """How many seconds may pass without progress."""
    deadline: float = float("inf")
    """When, by `time.monotonic`, all must be over."""
    env: Mapping[str, str] = field(default_factory=dict)


def run_child(request: Request, supervision: Supervision) -> Generator[Message, None, None]:
    """The child's messages. When they run out comes a Fault, so a caller that is content stops."""
    require_posix()
    inherited = {name: value for name, value in os.environ.items() if name not in WITHHELD}
    # After a check, NumPy's BLAS threads would spin beside the next kernel. A library under test
    # may use BLAS itself, so there the setting stays the user's.
    quiet = {"OPENBLAS_NUM_THREADS": "1"} if request.backend in OWN_BACKENDS else {}
    env = quiet | inherited | dict(supervision.env)
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb", buffering=0) as pipe, tempfile.TemporaryFile() as log:
        try:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", "opwatch_agent.measure.child", str(writing)],
                env=env,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[writing],
                start_new_session=True,
            )
        finally:
            os.close(writing)
        with child:
            try:
                assert child.stdin
                with contextlib.suppress(BrokenPipeError):
                    os.write(child.stdin.fileno(), request.model_dump_json().encode() + b"\n")
                yield from map(MESSAGE.validate_json, _lines(pipe, supervision))
                cause = _describe_exit(child)
            except TimeoutError as error:
                cause = str(error)
            finally:
                # macOS answers with a permission error for a group that holds only zombies.
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)
        yield Fault(message=f"{cause}\n{tail(log)}".strip())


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
