"""Measures one case of a user's benchmark: make its inputs, check, time with its rivals, check."""

from __future__ import annotations

import contextlib
import statistics
import warnings
from dataclasses import dataclass
from typing import Any

from opwatch_agent.bench import arrays, loop
from opwatch_agent.bench.cases import Case
from opwatch_agent.bench.checks import Reference
from opwatch_agent.bench.clocks import Timer
from opwatch_agent.bench.declarations import Skip, Work
from opwatch_agent.bench.metrics import Meters
from opwatch_agent.bench.request import Request
from opwatch_agent.bench.tracebacks import describe_exception

SAMPLES = 50
_CHANGES_ITS_INPUT = (
    "The first call was right. If it overwrites its input, give `reset`. Otherwise it may leave "
    "elements unwritten, or depend on earlier calls."
)

Fields = dict[str, Any]


@dataclass
class _Implementation:
    """The user's kernel, or one of its rivals."""

    backend: str
    timer: Timer
    subject: loop.Subject
    difference: str | None


def measure_case(
    case: Case, request: Request, meters: Meters, progress: loop.Progress
) -> list[Fields]:
    """The fields of the case's results. What the user's own kernel raises is left to the caller."""
    try:
        return _measure(case, _prepare(case, request.device), request, meters, progress)
    except Skip as reason:
        return [{**case.identity(), "status": "skipped", "message": str(reason)}]


def _prepare(case: Case, device: str) -> Work:
    work: object = case.function(**case.arguments_on(device))
    if not isinstance(work, Work):
        raise TypeError(f"{case.name} must return Work(call=...), not {type(work).__name__}")
    if case.backend in work.against:
        raise ValueError(f"`against` has {case.backend!r}, which is the case's own backend")
    return work


def _measure(
    case: Case, work: Work, request: Request, meters: Meters, progress: loop.Progress
) -> list[Fields]:
    progress()
    reference = _reference(work)

    def start(backend: str, function: Any) -> _Implementation:
        progress()
        timer = Timer(function, work, on_device=request.device != "cpu")
        difference = _difference(reference, timer.first_output())
        progress()
        timer.choose_clock()
        subject = loop.Subject(timer.run, timer.one_call, tunes_itself=True)
        return _Implementation(backend, timer, subject, difference)

    # The user's kernel goes first, so that no rival can have filled its output for it.
    implementations, absent = [start(case.backend, work.call)], []
    for backend, function in work.against.items():
        try:
            implementations.append(start(backend, function))
        except Exception as error:
            skipped = isinstance(error, Skip)
            message = str(error) if skipped else describe_exception(error, request.file)
            status = "skipped" if skipped else "failed"
            fields = {"backend": backend, "status": status, "message": message}
            absent.append({**case.identity(), **fields, "details": {"rival_of": case.backend}})
    subjects = [implementation.subject for implementation in implementations]
    loop.measure(subjects, request.reps or SAMPLES, bool(request.reps), progress)
    for implementation in implementations:
        implementation.timer.stop_flushing()
        if reference and not implementation.difference:
            late = _difference(reference, _output_in_poisoned_memory(implementation.timer))
            implementation.difference = late and f"{late} {_CHANGES_ITS_INPUT}"
            progress()
    # The expected output is no part of the case's memory.
    checked, reference = reference is not None, None
    results = []
    for implementation in implementations:
        identity = {**case.identity(), "backend": implementation.backend}
        rival_of = {"rival_of": case.backend} if implementation.backend != case.backend else {}
        results.append({**identity, **_timing(implementation, work, checked, rival_of)})
        if not implementation.difference:
            results += [
                {**identity, **more} for more in meters.measure(implementation.subject, progress)
            ]
    return results + absent


def _reference(work: Work) -> Reference | None:
    """It is computed first, from inputs that no call has touched."""
    if work.expect is None:
        return None
    if work.reset:
        work.reset()
    expected = work.expect() if callable(work.expect) else work.expect
    if expected is None:
        raise TypeError("`expect` returned None, and must return the right output")
    if work.synchronize:
        work.synchronize()
    return Reference(expected, work.rtol, work.atol)


def _difference(reference: Reference | None, output: object) -> str | None:
    # NumPy warns of the NaNs and infinities that are being looked for.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return reference.difference(output) if reference else None


def _output_in_poisoned_memory(timer: Timer) -> Any:
    """An output whose memory cannot still hold a right answer from a rival or the reference.

    An allocator hands out what was freed last, so two outputs are poisoned and freed. One that
    comes back at the same address is the benchmark's own buffer or input, and is left alone.
    """
    _poison_if_fresh(timer.output(), timer.output())
    return timer.output()


def _poison_if_fresh(first: object, second: object) -> None:
    for (_, one), (_, other) in zip(arrays.parts(first), arrays.parts(second)):
        # A view that repeats its elements refuses to be filled.
        with contextlib.suppress(RuntimeError, TypeError, ValueError):
            addresses = {arrays.address(one), arrays.address(other)}
            if len(addresses) == 2 and None not in addresses:
                arrays.poison(one)
                arrays.poison(other)


def _timing(implementation: _Implementation, work: Work, checked: bool, details: Fields) -> Fields:
    subject = implementation.subject
    details = {**details, "calls_per_sample": subject.calls, "clock": implementation.timer.clock}
    return {
        "status": "wrong" if implementation.difference else "ok",
        "message": implementation.difference,
        "verified": checked and not implementation.difference,
        "metric": "time",
        "unit": "s",
        "better": "lower",
        "value": statistics.median(subject.seconds),
        "samples": subject.seconds,
        "bytes": round(float(work.bytes or 0)) or None,
        "operations": round(float(work.operations or 0)) or None,
        "details": {**details, **({"cache": "cold"} if work.flush_cache else {})},
    }
