"""Running one bench on one build and device, so that whatever happens there is a run to upload."""

import contextlib
import functools
import shlex
import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from opwatch_agent.errors import AgentError
from opwatch_agent.host import facts
from opwatch_agent.host.devices import HostDevice, find_device
from opwatch_agent.host.shell import run_shell, tail
from opwatch_agent.measure import build_hash
from opwatch_agent.measure.collecting import Measurement
from opwatch_agent.measure.command_metrics import metered
from opwatch_agent.measure.measurement import control, measure_bench
from opwatch_agent.suites import Options
from opwatch_agent.terminal import warn
from opwatch_agent.watch import own_benchmarks, uploads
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
    repo: str = ""
    """The watched repository's address or absolute path."""
    build_metrics: Sequence[str] = ()
    """Those that this run reports. Of all the runs of one build, only one does."""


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
    metrics = _build_results(context)
    if bench.command:
        upload, command_results = _run_command(bench, context, device, header)
        run_uploads, metrics = [upload], metrics + command_results
    else:
        run_uploads = [uploads.of_run(_run_cases(bench, context, device, header, controls))]
    if metrics:
        # They have no build hash, since a build can get slower and still give the same binaries.
        fields = {"id": f"{header['id']}-metrics", "build": Build(command=context.build_command)}
        results = _of_variant(metrics, context)
        run_uploads.append(uploads.of_run(Run(**header | fields, results=results)))
    if bench.command and controls:
        # Another tool's file cannot carry them, so they follow as a run of their own.
        shared = {key: value for key, value in header.items() if key not in _BENCH_FIELDS}
        run_uploads.append(
            uploads.of_run(Run(**shared, id=f"{header['id']}-control", results=controls))
        )
    return run_uploads


def _header(bench: Bench, context: RunContext, device: HostDevice) -> dict[str, Any]:
    built = context.built
    # Python code is under test without being an artifact, so equal artifacts would prove nothing.
    digest = None if bench.path else built.hash
    toolkit = own_benchmarks.describe_toolkit(bench, built.folder) if bench.path else None
    return {
        "id": str(uuid.uuid4()),
        "project": context.project,
        "commit": context.commit,
        "branch": context.branch,
        "device": device.document(),
        "environment": facts.environment(device) | ({"toolkit": toolkit} if toolkit else {}),
        "conditions": facts.conditions(device),
        "started_at": datetime.now(UTC),
        "bench": bench.name,
        "job": context.job,
        "command": bench.command or run_command_line(bench, device),
        "build": Build(hash=digest, command=context.build_command, log=built.log or None),
    }


def _controls(bench: Bench, device: HostDevice, pacing: ControlPacing) -> list[Result]:
    key = (bench.name, device.name)
    if not bench.control or bench.suite == "peak" or not pacing.is_due(key):
        return []
    with pacing.timing(key):
        results = control(device.name, bench.options())
    # A control that fails says nothing about the commit.
    return [result for result in results if result.status == "ok"]


def _build_results(context: RunContext) -> list[Result]:
    values = {"time": (context.built.seconds, "s"), "size": (context.built.size, "B")}
    return [
        Result(name=BUILD_RESULT, metric=metric, value=value, unit=unit)
        for metric, (value, unit) in values.items()
        if metric in context.build_metrics and value is not None
    ]


def _run_command(
    bench: Bench, context: RunContext, device: HostDevice, header: dict[str, Any]
) -> tuple[Upload, list[Result]]:
    """What the command printed, and its memory and energy if they are wanted."""
    assert bench.command
    with tempfile.TemporaryFile() as stdout:
        env = device.visibility() | bench.env
        with metered(bench.command, bench.name, device, bench.metrics) as meter:
            ended = run_shell(
                meter.command, context.built.folder, timeout=bench.timeout, env=env, stdout=stdout
            )
        for warning in meter.warnings:
            _warn_once(f"{bench.name} on {device.name}: {warning}")
        log = f"{tail(stdout)}\n{ended.log}".strip()
        stdout.seek(0)
        output = stdout.read(MOST_OUTPUT_BYTES + 1)
    problem = ended.problem
    if len(output) > MOST_OUTPUT_BYTES:
        problem = problem or f"printed more than {MOST_OUTPUT_BYTES >> 20} MiB"
    if problem:
        warn(f"{bench.name} {problem}")
        failure = _failure(context, f"the bench {problem}\n{log}")
        return uploads.of_run(Run(**header, results=[failure])), []
    unreadable = Run(**header, results=[_failure(context, log)])
    stated = bench.model_dump(include={"unit", "better"}, exclude_none=True)
    return uploads.of_output(output, unreadable, **stated), meter.results


def _run_cases(
    bench: Bench,
    context: RunContext,
    device: HostDevice,
    header: dict[str, Any],
    controls: list[Result],
) -> Run:
    """The run of a suite, or of the commit's own benchmarks."""
    try:
        if bench.path:
            measured = own_benchmarks.measure(bench, context.built.folder, device, context.repo)
        else:
            measured = _measure_suite(bench, context)
    except AgentError as error:
        warn(f"{bench.name} failed: {error}")
        return Run(**header, results=[_failure(context, str(error)), *controls])
    for warning in measured.warnings + measured.mistakes:
        _warn_once(f"{bench.name} on {device.name}: {warning}")
    if not measured.results:
        message = f"this commit has no case for {device.name} in {bench.path or bench.suite}"
        warn(f"{bench.name}: {message}")
        skipped = _failure(context, message).model_copy(update={"status": "skipped"})
        return Run(**header, results=[skipped, *controls])
    whole = build_hash.combined(header["build"].hash, measured.libraries_hash())
    measured_fields = {
        "environment": header["environment"] | measured.environment,
        "conditions": header["conditions"] | measured.conditions,
        "build": header["build"].model_copy(update={"hash": whole}),
    }
    return Run(
        **header | measured_fields, results=_of_variant(measured.results, context) + controls
    )


def _measure_suite(bench: Bench, context: RunContext) -> Measurement:
    assert bench.suite
    with contextlib.chdir(context.built.folder):
        [measured] = measure_bench(
            bench.suite,
            backend=bench.backend,
            device=context.offer.device,
            lib=library(bench, context.built.folder),
            params=bench.params,
            env=bench.env,
            timeout=bench.timeout,
            metrics=bench.metrics,
        )
    return measured


def _of_variant(results: Sequence[Result], context: RunContext) -> list[Result]:
    return [result.model_copy(update={"variant": context.offer.variant}) for result in results]


@functools.cache
def _warn_once(message: str) -> None:
    warn(message)


def _failure(context: RunContext, message: str) -> Result:
    offer = context.offer
    return Result(
        suite=BENCH_SUITE,
        name=offer.bench,
        variant=offer.variant,
        status="failed",
        message=message.strip(),
    )


def run_command_line(bench: Bench, device: HostDevice) -> str:
    """The `opwatch-agent run` that measures the same."""
    options: dict[str, Any] = {
        "backend": bench.backend,
        "lib": bench.lib,
        "python": bench.python,
        "metric": ",".join(bench.metrics),
        "device": device.name,
    }
    words = ["opwatch-agent", "run", bench.suite or f"./{bench.path}"]
    for name, value in (options | bench.params).items():
        if name not in options and name not in Options.model_fields:
            name, value = "option", f"{name}={value}"
        if name == "cores":
            value = ",".join(map(str, value))
        for item in value if isinstance(value, list) else [value]:
            if item:
                words += [f"--{name}"] if item is True else [f"--{name}", str(item)]
    return shlex.join(words)
