"""Measures suites on one device, starting a new child process after each case that fails."""

import time
from collections.abc import Generator, Mapping, Sequence
from functools import cache
from pathlib import Path

from opwatch_agent.errors import AgentError
from opwatch_agent.measure.collecting import Measurement, OnCase, card_ids, collect, measuring
from opwatch_agent.measure.messages import Message, Request, Selection
from opwatch_agent.measure.options import parse_options
from opwatch_agent.measure.supervisor import Supervision, run_child
from opwatch_agent.measure.targets import Target, find_targets
from opwatch_agent.suites import Options, load_suite
from opwatch_agent.wire import Result


def measure_bench(
    suite: str,
    *,
    backend: str | None = None,
    device: str | None = None,
    lib: Path | None = None,
    params: Mapping[str, object] | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    metrics: Sequence[str] = (),
) -> list[Measurement]:
    """A suite on the chosen device, or on each that is offered, within `timeout` seconds in all.

    Raises AgentError if the backend cannot be opened or lacks the device or the suite.
    """
    options = parse_options(params or {}, suites=[suite], backend=backend)
    load_suite(suite).cases(options)
    deadline = time.monotonic() + (timeout or float("inf"))
    supervision = Supervision(deadline=deadline, env=env or {})
    targets = find_targets(backend, device, lib, supervision)
    selection = Selection(metrics=tuple(metrics))
    return [
        measure(target, [suite], options, supervision, selection=selection) for target in targets
    ]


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
    selection: Selection = Selection(),  # noqa: B008
) -> Measurement:
    target.require(suites)
    request = Request(
        backend=target.backend,
        lib=target.lib,
        slot=target.slot,
        suites=suites,
        options=options,
        selection=selection,
        cards=card_ids(target.device),
    )

    def start(first: int) -> Generator[Message, None, None]:
        return run_child(request.model_copy(update={"first": first}), supervision or Supervision())

    with measuring(target.device) as measurement:
        if fault := collect(measurement, start, selection, on_case):
            raise AgentError(f"{target.backend}: {fault.message}", fault.hint)
    return measurement
