"""Measures kernels side by side, in turn, and prints their ratios beside the targets."""

import time
from pathlib import Path

from opwatch_agent.backends import Backend, load_backend
from opwatch_agent.errors import AgentError
from opwatch_agent.measure.timing import measure_case
from opwatch_agent.suites import Options, load_suite

# Long enough for a library's idle threads to stop spinning before the next contender starts.
_REST_SECONDS = 0.1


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
    suite = load_suite(suite_name)
    general = next(case for case in suite.cases(options) if case.name == name)
    time.sleep(_REST_SECONDS)
    result = measure_case(backend, suite, backend.cases(suite, general)[0])[0]
    if result.status != "ok" or not result.samples:
        raise SystemExit(f"{name} on {result.backend} is {result.status}: {result.message}")
    return (min if result.better == "lower" else max)(result.samples)


def report(label: str, ratio: float, target: float, detail: str) -> None:
    verdict = "met" if ratio >= target else "MISSED"
    print(f"{label:<42}{ratio:7.2f}  target {target:<5g}{verdict:<7} {detail}")
