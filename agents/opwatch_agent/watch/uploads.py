"""Turning a measurement into an upload, and seeing uploads from the ledger to the server."""

from opwatch_agent.client import Client, flush
from opwatch_agent.client.api import encode
from opwatch_agent.client.spool import Entry, Envelope, Spool
from opwatch_agent.watch.ledger import Ledger, Upload
from opwatch_agent.wire import Run


def of_run(run: Run) -> Upload:
    envelope = Envelope(kind="run", project=run.project, label=f"run {run.id}")
    return Upload(Entry(envelope, encode(run)))


def of_output(output: bytes, unreadable: Run) -> Upload:
    """A command's output, which only the server can read.

    `unreadable` is the run to store if it cannot: the bench's failure, and then the controls.
    """
    failure, *controls = unreadable.results
    rest = unreadable.model_copy(update={"results": controls})
    envelope = Envelope(
        kind="file",
        project=unreadable.project,
        label=f"{unreadable.bench} at {unreadable.commit.sha[:7]}",
        options={
            "id": unreadable.id or "",
            "commit": unreadable.commit.sha,
            "branch": unreadable.branch or "",
            "device": unreadable.device.name,
            "variant": failure.variant,
        },
        run=rest.model_dump(mode="json", exclude_defaults=True),
    )
    return Upload(Entry(envelope, output), unreadable)


def spool_new(ledger: Ledger) -> None:
    for name in ledger.outbox(spooled=False):
        Spool().add(ledger.upload(name).entry)
        ledger.mark_spooled(name)


def send(ledger: Ledger, client: Client) -> None:
    """Send all that was measured. Raises what stands in the way, if anything is left."""
    spool = Spool()
    while True:
        spool_new(ledger)
        obstacle = flush(client).obstacle
        queued = set(spool.names())
        for name in set(ledger.outbox(spooled=True)) - queued:
            ledger.settle(name, _replacement(ledger, spool, name))
        if obstacle and ledger.outbox(spooled=True):
            raise obstacle
        if not ledger.outbox(spooled=False):
            return


def _replacement(ledger: Ledger, spool: Spool, name: str) -> Entry | None:
    """The failed run that stands for an output that the server refused."""
    note = (spool.refused / name).with_suffix(".reason")
    if not note.exists() or not (run := ledger.upload(name).fallback):
        return None
    failure, *controls = run.results
    message = f"{note.read_text(encoding='utf-8').strip()}\n{failure.message}"
    results = [failure.model_copy(update={"message": message}), *controls]
    return of_run(run.model_copy(update={"results": results})).entry
