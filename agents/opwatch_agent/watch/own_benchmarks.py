"""A bench with a `path`: the benchmarks that the measured commit itself holds."""

import time
from pathlib import Path

from opwatch_agent import git
from opwatch_agent.errors import AgentError
from opwatch_agent.host.devices import HostDevice
from opwatch_agent.measure import toolkit
from opwatch_agent.measure.benchmark_files import find_files, find_python
from opwatch_agent.measure.benchmarks import Benchmarks, measure_benchmarks
from opwatch_agent.measure.collecting import Measurement
from opwatch_agent.measure.messages import Selection
from opwatch_agent.measure.supervisor import Supervision
from opwatch_agent.watch.config import Bench


def measure(bench: Bench, checkout: Path, device: HostDevice, repo: str) -> Measurement:
    """Raises AgentError if the commit has lost its benchmarks, or the interpreter is missing.

    There are no results if the commit is older than the first benchmark.
    """
    assert bench.path
    files = find_files(Path(bench.path), checkout, required=_ever_had(checkout, bench.path))
    benchmarks = Benchmarks(
        dict.fromkeys(files, checkout),
        find_python(bench.python, checkout),
        original=Path(repo) if Path(repo).is_absolute() else None,
        devices_are_chosen=bool(bench.devices),
    )
    supervision = Supervision(deadline=time.monotonic() + bench.timeout, env=bench.env)
    selection = Selection(metrics=tuple(bench.metrics))
    return measure_benchmarks(benchmarks, device, bench.options(), supervision, selection)


def describe_toolkit(bench: Bench, checkout: Path) -> str | None:
    """An environment in the checkout has none: the commit's build chose what is installed there."""
    try:
        python = find_python(bench.python, checkout)
    except AgentError:
        return None
    if Path(python).is_relative_to(checkout):
        return None
    return toolkit.describe(python, checkout, bench.env)


def _ever_had(checkout: Path, path: str) -> bool:
    files = path if path.endswith(".py") else f"{path}/**/bench_*.py".removeprefix("./")
    return bool(git.ask(checkout, "rev-list", "--max-count=1", "HEAD", "--", f":(glob){files}"))
