"""Setting a watch up from its file, in a folder that it has to itself."""

import contextlib
import ctypes
import hashlib
import os
import socket
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from opwatch_agent import git
from opwatch_agent.client import Client
from opwatch_agent.errors import AgentError
from opwatch_agent.home import agent_home
from opwatch_agent.host.shell import WITHHELD
from opwatch_agent.toml_files import errors_prefixed_with
from opwatch_agent.watch.branch import Branch
from opwatch_agent.watch.builds import Builder, folder_name
from opwatch_agent.watch.clone import Clone, branches_of
from opwatch_agent.watch.config import WatchFile, read_watch_file
from opwatch_agent.watch.control_pacing import ControlPacing
from opwatch_agent.watch.epochs import Epochs
from opwatch_agent.watch.ledger import Ledger
from opwatch_agent.watch.offers import Offers
from opwatch_agent.watch.quiet_wait import QuietWait
from opwatch_agent.watch.server_link import ServerLink
from opwatch_agent.watch.watcher import Watcher

# A watch has other work while the server is away, so it retries a request only briefly.
_RETRY_SECONDS = 2.0
_PR_SET_DUMPABLE = 4


@contextlib.contextmanager
def open_watch(path: Path) -> Iterator[Watcher]:
    """Raises AgentError for any mistake in the file, before anything is built."""
    watch = read_watch_file(path)
    # Suites are run from inside the checkout, where a relative home would be another.
    os.environ["OPWATCH_AGENT_HOME"] = str(agent_home())
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(Client(patience=_RETRY_SECONDS))
        _hide_token()
        with errors_prefixed_with(path):
            name = watch.branch or _default_branch(watch)
        folder = agent_home() / "watch" / folder_name(f"{watch.project}-{name}")
        stack.enter_context(_lock_folder(folder, watch))
        ledger = stack.enter_context(contextlib.closing(Ledger(folder / "ledger.db")))
        branch = Branch(name, watch, Clone(folder / "clone", watch.repo), ledger)
        with errors_prefixed_with(path):
            offers = Offers(watch, ledger)
            _first_fetch(watch, branch)
        yield Watcher(
            watch=watch,
            branch=branch,
            builder=Builder(branch.clone, folder, watch.cache),
            offers=offers,
            epochs=Epochs(watch),
            quiet_wait=QuietWait(watch.settle),
            control_pacing=ControlPacing(),
            ledger=ledger,
            server=ServerLink(client, _agent_id(ledger), watch, branch, ledger),
        )


def _hide_token() -> None:
    for name in WITHHELD:
        os.environ.pop(name, None)
    if sys.platform == "linux":
        # Otherwise a build could read this process's environment and memory under /proc.
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, ctypes.c_ulong(0))


def _branches(watch: WatchFile) -> tuple[str | None, list[str]]:
    try:
        return branches_of(watch.repo, agent_home())
    except git.GitError as error:
        raise AgentError("repo: git cannot read it", error.hint or error.message) from None


def _default_branch(watch: WatchFile) -> str:
    if default := _branches(watch)[0]:
        return default
    raise AgentError("branch: is required, because the repository has no default branch")


def _first_fetch(watch: WatchFile, branch: Branch) -> None:
    try:
        branch.refresh()
    except git.GitError:
        if branch.name in (names := _branches(watch)[1]):
            raise
        raise AgentError(
            f"branch: the repository has no branch {branch.name!r}",
            f"It has: {', '.join(names[:20]) or 'none'}.",
        ) from None


def _lock_folder(folder: Path, watch: WatchFile) -> contextlib.AbstractContextManager[object]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return filelock.FileLock(folder / "lock").acquire(blocking=False)
    except filelock.Timeout:
        raise AgentError(
            f"another agent is already watching this branch of {watch.project} from {folder}",
            "Put all its benches in one watch file, or give each agent its own OPWATCH_AGENT_HOME.",
        ) from None


def _agent_id(ledger: Ledger) -> str:
    """It outlasts restarts, and differs between hosts that were cloned from one disk image."""
    if not ledger.note("agent"):
        ledger.set_note("agent", uuid.uuid4().hex)
    identity = f"{socket.gethostname()} {ledger.note('agent')}"
    return hashlib.sha256(identity.encode()).hexdigest()[:24]
