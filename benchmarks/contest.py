"""Measures kernels side by side, in turn, and prints their ratios beside the targets."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

from opwatch_agent.backends import Backend, load_backend
from opwatch_agent.errors import AgentError
from opwatch_agent.measure.timing import measure_case
from opwatch_agent.suites import Case, Options, Suite, load_suite
from opwatch_agent.wire.units import show

# Long enough for a library's idle threads to stop spinning before the next contender starts.
_REST_SECONDS = 0.1
_TURNS, _CALLS_A_TURN = 60, 10


def on_cpu(name: str, options: Options, lib: Path | None = None) -> Backend | None:
    """The backend on this host's processor, or None after saying what is missing."""
    try:
        backend = load_backend(name)
        return backend(next(s for s in backend.slots(lib) if s.kind == "cpu"), options, lib)
    except AgentError as error:
        print(f"left out {name}: {error.message}")
        return None


def best_sample(backend: Backend, suite_name: str, name: str, options: Options) -> float:
    """The best of one verified measurement of a case: its least time, or its highest rate."""
    time.sleep(_REST_SECONDS)
    result = measure_case(backend, *_find(backend, suite_name, name, options))[0]
    if result.status != "ok" or not result.samples:
        raise SystemExit(f"{name} on {result.backend} is {result.status}: {result.message}")
    return (min if result.better == "lower" else max)(result.samples)


class Peak:
    """The `copy` kernel, kept ready so that a case can take turns with it.

    A shared host's bandwidth moves by half within a second, so two best samples that were taken
    at different moments do not compare.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._copy = self._rate("peak", "copy", Options(), calls=1)

    def share(self, suite_name: str, name: str, options: Options) -> tuple[float, str]:
        """The median over the turns of a case's bandwidth over the peak's, and both rates."""
        best_sample(self._backend, suite_name, name, options)  # It stops at a wrong answer.
        own = self._rate(suite_name, name, options, _CALLS_A_TURN)
        turns = [(own(), self._copy()) for _ in range(_TURNS)]
        rates = (show(statistics.median(side), "B/s") for side in zip(*turns, strict=True))
        return statistics.median(rate / peak for rate, peak in turns), " of ".join(rates)

    def _rate(
        self, suite_name: str, name: str, options: Options, calls: int
    ) -> Callable[[], float]:
        suite, case = _find(self._backend, suite_name, name, options)
        kernel = self._backend.prepare(suite, case)
        return lambda: case.bytes * calls / kernel.run(calls)


def _find(backend: Backend, suite_name: str, name: str, options: Options) -> tuple[Suite, Case]:
    suite = load_suite(suite_name)
    general = next(case for case in suite.cases(options) if case.name == name)
    return suite, backend.cases(suite, general)[0]


def report(label: str, ratio: float, target: float, detail: str) -> None:
    verdict = "met" if ratio >= target else "MISSED"
    print(f"{label:<42}{ratio:7.2f}  target {target:<5g}{verdict:<7} {detail}")
