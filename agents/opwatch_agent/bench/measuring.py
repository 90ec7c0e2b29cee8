"""Measures one case of a user's benchmark: make its inputs, check, time with its rivals, check."""

from __future__ import annotations

import contextlib
import statistics
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from opwatch_agent.bench import loop, poisoning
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
_SHARES_ITS_OUTPUT = (
    "It was right only while a rival or `expect` filled the same buffer, so it leaves elements "
    "unwritten. If it needs the buffer prepared, give `reset`."
)

Fields = dict[str, Any]


@dataclass
class _Implementation:
    """The user's kernel, or one of its rivals."""

    backend: str
    timer: Timer
    subject: loop.Subject
    difference: str | None
    buffers: dict[int, Any] = field(default_factory=dict)
    """The parts of its output that every call reuses, by their address."""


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
    reference, expected_at = _reference(work)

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
        if reference:
            _check_again(implementation, reference)
            progress()
    if reference:
        _check_shared_buffers(implementations, work, reference, expected_at, progress)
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


def _reference(work: Work) -> tuple[Reference | None, set[int]]:
    """The expected output, from inputs that no call has touched, and where `expect` wrote it."""
    if work.expect is None:
        return None, set()
    expected = _expected(work)
    return Reference(expected, work.rtol, work.atol), set(poisoning.by_address(expected))


def _expected(work: Work) -> object:
    if work.reset:
        work.reset()
    expected = work.expect() if callable(work.expect) else work.expect
    if expected is None:
        raise TypeError("`expect` returned None, and must return the right output")
    if work.synchronize:
        work.synchronize()
    return expected


def _difference(reference: Reference | None, output: object) -> str | None:
    # NumPy warns of the NaNs and infinities that are being looked for.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return reference.difference(output) if reference else None


def _check_again(implementation: _Implementation, reference: Reference) -> None:
    """After the timing, and in newly allocated memory that cannot still hold a right answer."""
    implementation.buffers = poisoning.poison_fresh_memory(implementation.timer.output)
    if not implementation.difference:
        late = _difference(reference, implementation.timer.output())
        implementation.difference = late and f"{late} {_CHANGES_ITS_INPUT}"


def _check_shared_buffers(
    implementations: Sequence[_Implementation],
    work: Work,
    reference: Reference,
    expected_at: set[int],
    progress: loop.Progress,
) -> None:
    """Poison each buffer that several functions return, and have each of them fill it alone.

    Such a buffer may be an input too. It is known not to be if any of them is still right.
    """
    buffers = {start: part for one in implementations for start, part in one.buffers.items()}
    writers = Counter([*expected_at, *(start for one in implementations for start in one.buffers)])
    for start, buffer in buffers.items():
        if writers[start] < 2:
            continue
        sharing = [one for one in implementations if start in one.buffers]
        differences = []
        # A function that reads the buffer may refuse the poison, which shows it to be an input.
        with contextlib.suppress(Exception):
            for one in sharing:
                with poisoning.poisoned(buffer):
                    differences.append(_difference(reference, one.timer.output()))
                progress()
            if None in differences or (start in expected_at and _fills(work, reference, buffer)):
                for one, difference in zip(sharing, differences):
                    if difference and not one.difference:
                        one.difference = f"{difference} {_SHARES_ITS_OUTPUT}"


def _fills(work: Work, reference: Reference, buffer: object) -> bool:
    """Whether `expect` writes its answer into this buffer, whatever that held."""
    with poisoning.poisoned(buffer):
        expected = _expected(work)
        is_there = poisoning.by_address(buffer).keys() <= poisoning.by_address(expected).keys()
        return is_there and not _difference(reference, expected)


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
