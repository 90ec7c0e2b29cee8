"""Getting uploads from the spool to the server, and saying what became of each.

Every upload has an id, so sending one twice stores it once. That is why an entry can stay queued
until its receipt arrives, whatever happens to the agent or the server in between.
"""

import contextlib
import os
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from urllib.parse import urljoin

import filelock

from opwatch_agent.checkout import UNKNOWN, warn_if_dirty
from opwatch_agent.client.api import Client, encode, with_id
from opwatch_agent.client.http import RefusedError, ServerError, ServerTooOldError
from opwatch_agent.client.spool import DamagedError, Entry, Envelope, NewerFormatError, Spool
from opwatch_agent.errors import AgentError
from opwatch_agent.terminal import say, warn
from opwatch_agent.wire import Run
from opwatch_agent.wire.answers import Receipt
from opwatch_agent.wire.text import counted

# Answers that may be about one entry alone: its project, its size, or a fault that it sets off.
_ABOUT_ONE_ENTRY = {403, 413, 500}


@dataclass
class Delivery:
    """What became of some uploads."""

    sent: int = 0
    queued: int = 0
    refused: int = 0
    damaged: int = 0
    # One for each run that was stored. A file may hold several.
    receipts: list[Receipt] = field(default_factory=list)
    # Why some are still queued.
    obstacle: AgentError | None = None
    # Whether the obstacle stands in the way of every upload.
    blocked: bool = False


def deliver(runs: Iterable[Run], client: Client | None = None) -> Delivery:
    """Spool the runs, send them if a server is set, and say on stderr what happened.

    A server that is away or refuses is no error. A run that can be neither sent nor kept is.
    """
    entries = []
    for run in map(with_id, runs):
        if UNKNOWN in (run.project, run.commit.sha):
            say("Not kept for upload: outside a git checkout that needs --project and --commit.")
            continue
        warn_if_dirty(run.commit)
        envelope = Envelope(kind="run", project=run.project, label=f"run {run.id}")
        entries.append(Entry(envelope, encode(run)))
    return deliver_entries(entries, client) if entries else Delivery()


def deliver_entries(entries: Iterable[Entry], client: Client | None = None) -> Delivery:
    """Spool and send these entries, and then the backlog. The answer counts only these."""
    spool, delivery = Spool(), Delivery()
    # All are on disk before the first is sent. Sending from memory gets past a full disk.
    kept = [(entry, _keep(spool, entry)) for entry in entries]
    lost = []
    with contextlib.ExitStack() as stack:
        try:
            client = client or stack.enter_context(Client())
        except AgentError as error:
            delivery.obstacle, delivery.blocked = error, True
        for entry, fault in kept:
            if client and not delivery.blocked and _send(client, spool, entry, delivery):
                continue
            if fault:
                lost.append(f"{entry.envelope.label} ({fault.strerror})")
            else:
                delivery.queued += 1
        if client and not delivery.blocked:
            with contextlib.suppress(OSError):
                _drain(client, spool, wait=False, tried={entry.name for entry, _ in kept})
    _report_queued(spool, delivery)
    if lost:
        raise AgentError(
            f"neither sent nor kept in {spool.folder}: {', '.join(lost)}",
            "Make room there, or set OPWATCH_AGENT_HOME to a folder that can be written.",
        )
    return delivery


def flush(client: Client) -> Delivery:
    """Send all that the spool holds, once any other agent that is doing so has finished."""
    return _drain(client, Spool(), wait=True)


def _keep(spool: Spool, entry: Entry) -> OSError | None:
    try:
        spool.add(entry)
    except OSError as error:
        warn(f"cannot write to the spool in {spool.folder}: {error.strerror}")
        return error
    return None


def _drain(client: Client, spool: Spool, wait: bool, tried: Container[str] = ()) -> Delivery:
    delivery = Delivery()
    spool.sweep()
    if not spool.names():
        return delivery
    # The lock only saves work: without it, each agent would send the whole backlog.
    with filelock.FileLock(spool.folder / "sending.lock", blocking=wait):
        for entry in _readable(spool, delivery):
            if entry.name not in tried:
                _send(client, spool, entry, delivery)
            if delivery.blocked:
                break
    if delivery.obstacle:
        delivery.queued = len(spool.names())
    return delivery


def _readable(spool: Spool, delivery: Delivery) -> Iterator[Entry]:
    for name in spool.names():
        try:
            yield spool.read(name)
        except FileNotFoundError:
            continue  # The agent that wrote it has sent it.
        except NewerFormatError as error:
            delivery.obstacle = AgentError(f"cannot read {name}: {error}", "Upgrade opwatch-agent.")
        except OSError as error:
            delivery.obstacle = AgentError(f"cannot read {spool.queue / name}: {error.strerror}")
        except DamagedError as error:
            delivery.damaged += 1
            warn(f"the spool entry {name} is damaged: {error}")
            with contextlib.suppress(OSError):
                say(f"  It is kept as {spool.set_aside(name, spool.damaged, str(error))}")


def _send(client: Client, spool: Spool, entry: Entry, delivery: Delivery) -> bool:
    """Whether the entry is finished with: stored, or refused for good."""
    try:
        delivery.receipts += _post(client, entry)
    except ServerTooOldError as error:
        # It stays queued for the upgraded server, and uploads that use nothing new go on.
        delivery.obstacle = error
        return False
    except RefusedError as error:
        delivery.refused += 1
        say(f"error: the server refused {entry.envelope.label}: {error}", "red")
        with contextlib.suppress(OSError):
            say(f"  It is kept as {spool.set_aside(entry.name, spool.refused, str(error))}")
        return True
    except ServerError as error:
        delivery.obstacle, delivery.blocked = error, error.status not in _ABOUT_ONE_ENTRY
        return False
    delivery.sent += 1
    with contextlib.suppress(OSError):
        spool.remove(entry.name)
    return True


def _post(client: Client, entry: Entry) -> list[Receipt]:
    envelope = entry.envelope
    if envelope.kind == "run":
        receipts, what = [client.post_run_json(entry.body)], ""
        warnings = receipts[0].warnings
    else:
        answer = client.post_file(
            envelope.project, entry.body, name=envelope.label, run=envelope.run, **envelope.options
        )
        warnings = answer.warnings
        receipts, what = answer.runs, f" from {envelope.label} ({answer.format})"
    for warning in warnings:
        warn(f"{envelope.label}: {warning}")
    results = counted(sum(receipt.results for receipt in receipts), "result")
    if len(receipts) == 1:
        address = urljoin(client.url, receipts[0].page or receipts[0].url)
        say(f"Uploaded {results}{what}: {address}")
    else:
        say(f"Uploaded {results} in {counted(len(receipts), 'run')}{what}")
    return receipts


def _report_queued(spool: Spool, delivery: Delivery) -> None:
    if delivery.obstacle and os.environ.get("OPWATCH_URL"):
        warn(str(delivery.obstacle))
    if delivery.queued:
        when = "" if os.environ.get("OPWATCH_URL") else " once OPWATCH_URL is set"
        say(f"Kept {counted(delivery.queued, 'upload')} in {spool.queue}")
        say(f"  `opwatch-agent flush` sends what is kept{when}.")
