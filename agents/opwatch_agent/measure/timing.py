"""Measures one case in this process: prepare, warm up, poison, time, verify."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opwatch_agent.backends import Backend, Kernel, UnsupportedError
from opwatch_agent.suites import Case, Facts, Output, Suite, WrongOutputError
from opwatch_agent.suites.model import stretches_holding
from opwatch_agent.wire import Result, Status, units

WARM_UPS = 3
SLOW_CALL_SECONDS = 1.0
CASE_SECONDS = 10.0
FEWEST_SAMPLES = 3
# Starting a sample and reading a clock cost some microseconds, which must stay under 2% of it.
SHORTEST_SAMPLE_SECONDS = 1e-3
MOST_CALLS = 10_000
# The first is a NaN in every floating-point type.
_POISONS = (0xFF, 0xA5)

Progress = Callable[[], None]


@dataclass
class _Timings:
    seconds: list[float] = field(default_factory=list)
    details: Facts = field(default_factory=dict)


def largest_that_fits(backend: Backend, case: Case) -> Case:
    """The case, or the largest of its smaller forms that fits in memory."""
    while case.smaller and case.memory > backend.free_memory():
        case = case.smaller
    return case


def identity(backend: Backend, suite: Suite, case: Case) -> Result:
    """The case's result before it has run."""
    return Result(
        suite=suite.name,
        name=case.name,
        backend=backend.reported_name(),
        params=dict(case.params),
        version=case.version,
        status="skipped",
    )


def without_value(result: Result, status: Status, message: str) -> Result:
    return result.model_copy(update={"status": status, "message": message.replace("\0", "")})


def measure_case(
    backend: Backend, suite: Suite, case: Case, progress: Progress = lambda: None
) -> list[Result]:
    """The case's result, then its extras. What a kernel raises is left to the caller."""
    blank = identity(backend, suite, case)
    if case.memory > (free := backend.free_memory()):
        needed, there = units.show(case.memory, "B"), units.show(free, "B")
        return [without_value(blank, "skipped", f"needs {needed} of memory, and {there} is free")]
    try:
        kernel = backend.prepare(suite, case)
    except UnsupportedError as reason:
        return [without_value(blank, "skipped", str(reason))]
    progress()
    timings, message = _Timings(), None
    try:
        _take_samples(kernel, suite, case, backend.options.reps, timings, progress)
    except WrongOutputError as error:
        message = str(error)
    amount = {"s": None, "B/s": case.bytes, "FLOP/s": case.operations}[case.unit]
    samples = [amount / seconds if amount else seconds for seconds in timings.seconds]
    common = blank.model_dump(exclude_none=True) | {"status": "wrong" if message else "ok"}
    result = Result(
        **common | {"details": kernel.details | timings.details},
        **_values(units.parse(case.unit).metric, case.unit, samples),
        message=message,
        verified=not message,
        bytes=case.bytes or None,
        operations=case.operations or None,
    )
    extras = [] if message else kernel.extras
    return [result, *(Result(**common, **_values(e.metric, e.unit, [*e.samples])) for e in extras)]


def _values(metric: str, unit: str, samples: list[float]) -> dict[str, Any]:
    return {
        "metric": metric,
        "unit": unit,
        "better": units.parse(unit).better,
        "value": statistics.median(samples),
        "samples": samples,
    }


def _take_samples(
    kernel: Kernel, suite: Suite, case: Case, reps: int | None, into: _Timings, progress: Progress
) -> None:
    calls = _warm_up(kernel, progress)
    into.details["calls_per_sample"] = calls
    first, spent = None, 0.0
    for repetition in range(reps or case.repetitions):
        if not reps and repetition >= FEWEST_SAMPLES and spent > CASE_SECONDS:
            break
        if repetition == 0 or case.seeded:
            kernel.output.fill(_POISONS[0])
        started = time.monotonic()
        into.seconds.append(_run(kernel, repetition, calls) / calls)
        spent += time.monotonic() - started
        progress()
        if repetition == 0 and suite.repeatability:
            first = _whole(kernel.output)
        if case.seeded:
            _verify(kernel, suite, case, repetition)
    if suite.repeatability and first is not None:
        into.details |= suite.repeatability(first, _whole(kernel.output))
    if not case.seeded:
        _verify(kernel, suite, case, len(into.seconds) - 1)


def _warm_up(kernel: Kernel, progress: Progress) -> int:
    """Returns how many calls make a sample."""
    fastest = math.inf
    for _ in range(WARM_UPS):
        fastest = min(fastest, _run(kernel, 0, 1))
        progress()
        if fastest > SLOW_CALL_SECONDS:
            break
    calls = 1
    # A lone short call is mostly overhead, so the estimate is tried and corrected.
    while not kernel.one_call and fastest < SHORTEST_SAMPLE_SECONDS and calls < MOST_CALLS:
        wanted = 1.2 * calls * SHORTEST_SAMPLE_SECONDS / max(fastest, 1e-9)
        calls = min(math.ceil(wanted), MOST_CALLS)
        fastest = _run(kernel, 0, calls)
    return calls


def _run(kernel: Kernel, repetition: int, calls: int) -> float:
    if kernel.reset:
        kernel.reset(repetition)
    return kernel.run(calls)


def _whole(output: Output) -> NDArray[Any]:
    return output.read(0, output.size).copy()


def _verify(kernel: Kernel, suite: Suite, case: Case, repetition: int) -> None:
    suspects = _holding(kernel.output, _POISONS[0])
    try:
        suite.check(case, kernel.output, repetition)
    except WrongOutputError:
        # Of the two faults, an output that was never written is the more telling.
        _expect_written(kernel, repetition, suspects)
        raise
    _expect_written(kernel, repetition, suspects)


def _expect_written(
    kernel: Kernel, repetition: int, suspects: dict[int, NDArray[np.bool_]]
) -> None:
    """A right integer can look like one poison, but not like two in turn."""
    if not suspects:
        return
    kernel.output.fill(_POISONS[1])
    _run(kernel, repetition, 1)
    again = _holding(kernel.output, _POISONS[1])
    left = {start: held & again[start] for start, held in suspects.items() if start in again}
    if count := sum(np.count_nonzero(held) for held in left.values()):
        first = next(start + held.argmax() for start, held in left.items() if held.any())
        raise WrongOutputError(
            f"{count:,} of {kernel.output.size:,} elements were not written, such as {first}"
        )


def _holding(output: Output, poison: int) -> dict[int, NDArray[np.bool_]]:
    """Which elements hold the poison, by the start of each stretch that has any."""
    return dict(stretches_holding(output, poison)) if output.holds(poison) else {}
