"""Running one bench on one build and device, so that whatever happens there is a run to upload."""

import contextlib
import shlex
import tempfile
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from opwatch_agent.errors import AgentError
from opwatch_agent.host import facts
from opwatch_agent.host.devices import HostDevice, find_device
from opwatch_agent.host.shell import run_shell, tail
from opwatch_agent.measure import build_hash
from opwatch_agent.measure.measurement import control, measure_bench, parse_options
from opwatch_agent.terminal import warn
from opwatch_agent.watch import uploads
from opwatch_agent.watch.builds import Built
from opwatch_agent.watch.config import Bench
from opwatch_agent.watch.control_pacing import ControlPacing
from opwatch_agent.watch.ledger import Upload
from opwatch_agent.watch.offers import library
from opwatch_agent.watch.quiet_wait import QuietWait
from opwatch_agent.wire import Build, Commit, Result, Run
from opwatch_agent.wire.jobs import BENCH_SUITE, Offer
from opwatch_agent.wire.run import BUILD_RESULT

# The most that a server takes in one request, unless it is set otherwise.
MOST_OUTPUT_BYTES = 64 * 2**20
_BENCH_FIELDS = ("id", "bench", "job", "command", "build")


@dataclass(frozen=True)
class RunContext:
    """What a run is of: the commit, its build, the device, and the job that asked for it."""

    project: str
    commit: Commit
    branch: str
    offer: Offer
    built: Built
    build_command: str | None
    job: int | None


def measure(
    bench: Bench, context: RunContext, quiet_wait: QuietWait, pacing: ControlPacing
) -> list[Upload]:
    """The caller holds the host's lock."""
    device, built = find_device(context.offer.device), context.built
    if built.problem:
        message = f"{built.problem}\n{built.log}".strip()
        broken = Result(
            name=BUILD_RESULT, variant=context.offer.variant, status="failed", message=message
        )
        return [uploads.of_run(Run(**_header(bench, context, device), results=[broken]))]
    waited = quiet_wait.wait_for(device)
    header = _header(bench, context, device)
    header["conditions"] |= waited
    controls = _controls(bench, device, pacing)
    if bench.suite:
        return [uploads.of_run(_run_suite(bench, context, header, controls))]
    run_uploads = [_run_command(bench, context, device, header)]
    if controls:
        # Another tool's file cannot carry them, so they follow as a run of their own.
        shared = {key: value for key, value in header.items() if key not in _BENCH_FIELDS}
        run_uploads.append(
            uploads.of_run(Run(**shared, id=f"{header['id']}-control", results=controls))
        )
    return run_uploads


def _header(bench: Bench, context: RunContext, device: HostDevice) -> dict[str, Any]:
    built = context.built
    return {
        "id": str(uuid.uuid4()),
        "project": context.project,
        "commit": context.commit,
        "branch": context.branch,
        "device": device.document(),
        "environment": facts.environment(device),
        "conditions": facts.conditions(device),
        "started_at": datetime.now(UTC),
        "bench": bench.name,
        "job": context.job,
        "command": bench.command or _suite_command(bench, device),
        "build": Build(hash=built.hash, command=context.build_command, log=built.log or None),
    }


def _controls(bench: Bench, device: HostDevice, pacing: ControlPacing) -> list[Result]:
    key = (bench.name, device.name)
    if bench.suite == "peak" or not pacing.is_due(key):
        return []
    with pacing.timing(key):
        results = control(device.name, parse_options(bench.params))
    # A control that fails says nothing about the commit.
    return [result for result in results if result.status == "ok"]


def _run_command(
    bench: Bench,
    context: RunContext,
    device: HostDevice,
    header: dict[str, Any],
) -> Upload:
    assert bench.command
    with tempfile.TemporaryFile() as stdout:
        env = device.visibility() | bench.env
        ended = run_shell(
            bench.command, context.built.folder, timeout=bench.timeout, env=env, stdout=stdout
        )
        log = f"{tail(stdout)}\n{ended.log}".strip()
        stdout.seek(0)
        output = stdout.read(MOST_OUTPUT_BYTES + 1)
    problem = ended.problem
    if len(output) > MOST_OUTPUT_BYTES:
        problem = problem or f"printed more than {MOST_OUTPUT_BYTES >> 20} MiB"
    if problem:
        warn(f"{bench.name} {problem}")
        failure = _failure(context, f"the bench {problem}\n{log}")
        return uploads.of_run(Run(**header, results=[failure]))
    return uploads.of_output(output, Run(**header, results=[_failure(context, log)]))


def _run_suite(
    bench: Bench, context: RunContext, header: dict[str, Any], controls: list[Result]
) -> Run:
    assert bench.suite
    built, offer = context.built, context.offer
    try:
        with contextlib.chdir(built.folder):
            [measured] = measure_bench(
                bench.suite,
                backend=bench.backend,
                device=offer.device,
                lib=library(bench, built.folder),
                params=bench.params,
                env=bench.env,
                timeout=bench.timeout,
            )
    except AgentError as error:
        warn(f"{bench.name} failed: {error}")
        return Run(**header, results=[_failure(context, str(error)), *controls])
    whole = build_hash.combined(built.hash, measured.libraries_hash())
    measured_fields = {
        "environment": measured.environment,
        "conditions": header["conditions"] | measured.conditions,
        "build": header["build"].model_copy(update={"hash": whole}),
    }
    results = [result.model_copy(update={"variant": offer.variant}) for result in measured.results]
    return Run(**header | measured_fields, results=results + controls)


def _failure(context: RunContext, message: str) -> Result:
    offer = context.offer
    return Result(
        suite=BENCH_SUITE,
        name=offer.bench,
        variant=offer.variant,
        status="failed",
        message=message.strip(),
    )


def _suite_command(bench: Bench, device: HostDevice) -> str:
    """The `opwatch-agent run` that measures the same."""
    options: dict[str, Any] = {"backend": bench.backend, "lib": bench.lib, "device": device.name}
    words = ["opwatch-agent", "run", str(bench.suite)]
    for name, value in (options | bench.params).items():
        if name == "cores":
            value = ",".join(map(str, value))
        for item in value if isinstance(value, list) else [value]:
            if item:
                words += [f"--{name}"] if item is True else [f"--{name}", str(item)]
    return shlex.join(words)
