"""Turning a measurement into an upload, and seeing uploads from the ledger to the server."""

import contextlib
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from opwatch_agent.client import Client, flush
from opwatch_agent.client.api import encode
from opwatch_agent.client.spool import Entry, Envelope, Spool
from opwatch_agent.watch.ledger import Ledger, Upload
from opwatch_agent.wire import Device, Result, Run
from opwatch_agent.wire.fields import Facts


def of_run(run: Run, fallback: Run | None = None) -> Upload:
    envelope = Envelope(kind="run", project=run.project, label=f"run {run.id}")
    return Upload(Entry(envelope, encode(run)), fallback)


def of_output(output: bytes, unreadable: Run, **options: str) -> Upload:
    """A command's output, with any further options for its import.

    `unreadable` is the failed run to store if the server refuses it.
    """
    variant = unreadable.results[0].variant
    if own_runs := _own_runs(output, unreadable.device.name):
        # An import would keep these as they are, without the bench, the job and the build.
        results = [
            result.model_copy(update={"variant": variant or result.variant})
            for run in own_runs
            for result in run.results
        ]
        printed_fields = {
            "results": results,
            "environment": unreadable.environment | own_runs[0].environment,
        }
        return of_run(unreadable.model_copy(update=printed_fields), unreadable)
    envelope = Envelope(
        kind="file",
        project=unreadable.project,
        label=f"{unreadable.bench} at {unreadable.commit.sha[:7]}",
        options={
            "id": unreadable.id or "",
            "commit": unreadable.commit.sha,
            "branch": unreadable.branch or "",
            "device": unreadable.device.name,
            "variant": variant,
            **options,
        },
        run=unreadable.model_dump(mode="json", exclude_defaults=True, exclude={"id", "results"}),
    )
    return Upload(Entry(envelope, output), unreadable)


class _PrintedRun(BaseModel):
    """What counts in a run document that a command prints. The watch knows the rest better."""

    device: Device | None = None
    environment: Facts = {}
    results: Annotated[list[Result], Field(min_length=1)]


def _own_runs(output: bytes, device: str) -> list[_PrintedRun]:
    """The output as opwatch's own runs, if it is that: those of this device, or else all."""
    for documents in ([output], filter(bytes.strip, output.splitlines())):
        with contextlib.suppress(ValidationError):
            printed = [_PrintedRun.model_validate_json(document) for document in documents]
            return [run for run in printed if run.device and run.device.name == device] or printed
    return []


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
            ledger.remove_from_outbox(name, _replacement(ledger, spool, name))
        if obstacle and ledger.outbox(spooled=True):
            raise obstacle
        if not ledger.outbox(spooled=False):
            return


def _replacement(ledger: Ledger, spool: Spool, name: str) -> Upload | None:
    """The failed run that stands for an output that the server refused."""
    note = (spool.refused / name).with_suffix(".reason")
    if not note.exists() or not (run := ledger.upload(name).fallback):
        return None
    [failure] = run.results
    message = f"{note.read_text(encoding='utf-8').strip()}\n{failure.message}"
    results = [failure.model_copy(update={"message": message})]
    return of_run(run.model_copy(update={"results": results}))
