"""The lock that lets one build or one measurement at a time run on a host."""

import contextlib
import importlib.util
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from opwatch_agent.errors import AgentError

# Not under $TMPDIR or a home folder, which differ between the agents that must share it.
DEFAULT_PATH = "/tmp/opwatch-host.lock"
# Tells the holder's children that the host is theirs already.
_HELD = "_OPWATCH_HOST_LOCK_HELD"


def require_posix() -> None:
    """Measuring and building need file locks and process groups, which Windows lacks."""
    if importlib.util.find_spec("fcntl") is None:
        raise AgentError(
            "opwatch measures on Linux and macOS, not on Windows",
            "Run your benchmark yourself and send its output with `opwatch-agent upload`, "
            "or measure inside WSL. Uploading and the gate work here.",
        )


@contextlib.contextmanager
def host_lock(on_wait: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Wait until nobody else builds or measures here. The lock ends with its process."""
    require_posix()
    import fcntl

    path = Path(os.environ.get("OPWATCH_HOST_LOCK") or DEFAULT_PATH)
    if os.environ.get(_HELD) == str(path):
        yield
        return
    descriptor = _open(path)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        os.environ[_HELD] = str(path)
        yield
    finally:
        os.environ.pop(_HELD, None)
        os.close(descriptor)


def _open(path: Path) -> int:
    """Open the file for reading alone, which is all that another user's file in /tmp allows."""
    try:
        with contextlib.suppress(FileExistsError):
            path.touch(exist_ok=False)
            path.chmod(0o666)
        # A fresh time keeps the cleaners of /tmp from removing a file that agents still share.
        with contextlib.suppress(PermissionError):
            os.utime(path)
        return os.open(path, os.O_RDONLY)
    except OSError as error:
        raise AgentError(
            f"cannot open the host's lock {path}: {error.strerror}",
            "Set OPWATCH_HOST_LOCK to a file that every agent on this host can read.",
        ) from None
