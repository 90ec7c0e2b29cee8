"""Measures one case in this process: prepare, warm up, poison, time, verify."""

import statistics
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opwatch_agent.backends import Backend, Kernel, UnsupportedError
from opwatch_agent.bench import loop
from opwatch_agent.bench.metrics import Meters
from opwatch_agent.suites import Case, Facts, Output, Suite, WrongOutputError
from opwatch_agent.suites.model import stretches_holding
from opwatch_agent.wire import Result, Status, units

# The first is a NaN in every floating-point type.
_POISONS = (0xFF, 0xA5)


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
    backend: Backend,
    suite: Suite,
    case: Case,
    progress: loop.Progress = lambda: None,
    meters: Meters | None = None,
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
    subject = loop.Subject(
        lambda repetition, calls: _run(kernel, repetition, calls), kernel.one_call
    )
    details: Facts = {}
    message = None
    try:
        details = _sample_and_verify(subject, kernel, suite, case, backend.options.reps, progress)
    except WrongOutputError as error:
        message = str(error)
    amount = {"s": None, "B/s": case.bytes, "FLOP/s": case.operations}[case.unit]
    samples = [amount / seconds if amount else seconds for seconds in subject.seconds]
    common = blank.model_dump(exclude_none=True) | {"status": "wrong" if message else "ok"}
    result = Result(
        **common | {"details": kernel.details | {"calls_per_sample": subject.calls} | details},
        **_values(units.parse(case.unit).metric, case.unit, samples),
        message=message,
        verified=not message,
        bytes=case.bytes or None,
        operations=case.operations or None,
    )
    if message:
        return [result]
    extras = [_values(extra.metric, extra.unit, [*extra.samples]) for extra in kernel.extras]
    extras += meters.measure(subject, progress) if meters else []
    return [result, *(Result(**common, **fields) for fields in extras)]


def _values(metric: str, unit: str, samples: list[float]) -> dict[str, Any]:
    return {
        "metric": metric,
        "unit": unit,
        "better": units.parse(unit).better,
        "value": statistics.median(samples),
        "samples": samples,
    }


def _sample_and_verify(
    subject: loop.Subject,
    kernel: Kernel,
    suite: Suite,
    case: Case,
    reps: int | None,
    progress: loop.Progress,
) -> Facts:
    """Returns the suite's details. Raises WrongOutputError, and leaves the samples in `subject`."""
    first_outputs = []

    def before_sample(repetition: int) -> None:
        if repetition == 0 or case.seeded:
            kernel.output.fill(_POISONS[0])

    def after_sample(repetition: int) -> None:
        if repetition == 0 and suite.repeatability:
            first_outputs.append(_whole(kernel.output))
        if case.seeded:
            _verify(kernel, suite, case, repetition)

    subject.before_sample, subject.after_sample = before_sample, after_sample
    loop.measure([subject], reps or case.repetitions, bool(reps), progress)
    details: Facts = {}
    if suite.repeatability:
        details = suite.repeatability(first_outputs[0], _whole(kernel.output))
    if not case.seeded:
        _verify(kernel, suite, case, len(subject.seconds) - 1)
    return details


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
