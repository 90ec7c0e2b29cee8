"""Measures suites on one device, starting a new child process after each case that fails."""

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from pydantic import ValidationError

from opwatch_agent.errors import AgentError
from opwatch_agent.host import facts
from opwatch_agent.host.devices import HostDevice
from opwatch_agent.measure import build_hash
from opwatch_agent.measure.messages import Fault, Measured, Plan, Request
from opwatch_agent.measure.supervisor import Supervision, run_child
from opwatch_agent.measure.targets import Target, find_targets
from opwatch_agent.measure.timing import without_value
from opwatch_agent.suites import Facts, Options, load_suite
from opwatch_agent.wire import Result

OnCase = Callable[[Result, int, int], None]
"""Told of each case as it starts: the case, how many came before it, and how many there are."""


@dataclass
class Measurement:
    device: HostDevice
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    results: list[Result] = field(default_factory=list)
    environment: Facts = field(default_factory=dict)
    conditions: Facts = field(default_factory=dict)
    libraries: list[Path] = field(default_factory=list)

    def libraries_hash(self) -> str | None:
        return build_hash.of_files(self.libraries) if self.libraries else None


def parse_options(values: Mapping[str, object], prefix: str = "params.") -> Options:
    """Options from a bench's `params` or the command line. An error names `prefix` and the key."""
    try:
        return Options.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        cause, hint = first["msg"].removeprefix("Value error, "), ""
        if first["type"] == "extra_forbidden":
            cause, hint = "no such option", f"Choose from: {', '.join(Options.model_fields)}."
        raise AgentError(f"{prefix}{first['loc'][0]}: {cause}", hint) from None


def measure_bench(
    suite: str,
    *,
    backend: str | None = None,
    device: str | None = None,
    lib: Path | None = None,
    params: Mapping[str, object] | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> list[Measurement]:
    """A suite on the chosen device, or on each that is offered, within `timeout` seconds in all.

    Raises AgentError if the backend cannot be opened or lacks the device or the suite.
    """
    options = parse_options(params or {})
    load_suite(suite).cases(options)
    deadline = time.monotonic() + (timeout or float("inf"))
    supervision = Supervision(deadline=deadline, env=env or {})
    targets = find_targets(backend, device, lib, supervision)
    return [measure(target, [suite], options, supervision) for target in targets]


def control(device: str, options: Options | None = None) -> list[Result]:
    """A short `peak` by opwatch's own kernels, or nothing where they cannot run on the device."""
    options = options or Options()
    short = Options(quick=True, threads=options.threads, cores=options.cores)
    try:
        results = measure(_own_target(device), ["peak"], short).results
    except AgentError:
        return []
    return [result.model_copy(update={"control": True}) for result in results]


@cache
def _own_target(device: str) -> Target:
    """Finding it takes a child process for each backend, and a watch asks before every run."""
    return find_targets(device=device)[0]


def measure(
    target: Target,
    suites: Sequence[str],
    options: Options,
    supervision: Supervision | None = None,
    on_case: OnCase = lambda case, done, total: None,
) -> Measurement:
    target.require(suites)
    request = Request(
        backend=target.backend, lib=target.lib, slot=target.slot, suites=suites, options=options
    )
    collector = _Collector(Measurement(target.device), on_case)
    load = facts.conditions(target.device)["load"]
    while not collector.finished():
        request.first = collector.done
        collector.collect(request, supervision or Supervision())
    measurement = collector.measurement
    measurement.environment |= facts.environment(target.device)
    # The load afterwards would count the measurement itself.
    measurement.conditions["load"] = load
    return measurement


@dataclass
class _Collector:
    measurement: Measurement
    on_case: OnCase
    cases: list[Result] | None = None
    done: int = 0

    def finished(self) -> bool:
        return self.cases is not None and self.done >= len(self.cases)

    def collect(self, request: Request, supervision: Supervision) -> None:
        """Take in what one child measures, until it has finished or failed."""
        opened = False
        with contextlib.closing(run_child(request, supervision)) as messages:
            for message in messages:
                if isinstance(message, Fault):
                    self._fail(AgentError(message.message, message.hint), request, opened)
                    return
                if isinstance(message, Plan):
                    opened, self.cases = True, message.cases
                    self.measurement.environment = message.environment
                elif isinstance(message, Measured):
                    self._keep(message)
                if self.finished():
                    return
                if self.cases:
                    self.on_case(self.cases[self.done], self.done, len(self.cases))

    def _keep(self, message: Measured) -> None:
        measurement = self.measurement
        measurement.results += message.results
        measurement.libraries = list(dict.fromkeys([*measurement.libraries, *message.libraries]))
        measurement.conditions = facts.worst([measurement.conditions, facts.conditions(measurement.device)])
        self.done += 1

    def _fail(self, fault: AgentError, request: Request, opened: bool) -> None:
        if self.cases is None:
            raise AgentError(f"{request.backend}: {fault.message}", fault.hint)
        # A device that no longer opens fails all the cases that are left.
        failed = self.cases[self.done : self.done + 1 if opened else None]
        self.measurement.results += [without_value(case, "failed", str(fault)) for case in failed]
        self.done += len(failed)
