"""What `opwatch ab` runs in each copy in each round: a command, or the tree's own benchmarks."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opwatch import importers
from opwatch.cli.ab import trees
from opwatch.errors import Invalid
from opwatch_agent.errors import AgentError
from opwatch_agent.explain import sampling
from opwatch_agent.explain.sampling import Samples
from opwatch_agent.host.devices import HostDevice, find_device
from opwatch_agent.host.shell import run_shell
from opwatch_agent.measure.benchmark_files import find_files, find_python
from opwatch_agent.measure.benchmarks import Benchmarks, default_devices, measure_benchmarks
from opwatch_agent.measure.command_metrics import metered
from opwatch_agent.measure.messages import Selection
from opwatch_agent.measure.supervisor import Supervision
from opwatch_agent.suites import Options
from opwatch_agent.wire import Better
from opwatch_agent.wire.answers import Series


class WorkloadError(AgentError):
    """It gave no results. The message completes "the command ...", and the hint is its log."""


@dataclass
class Round:
    runs: list[importers.Draft] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Command:
    line: str
    metrics: Sequence[str]
    device: str | None
    unit: str | None = None
    better: Better | None = None
    name = "command"

    def run(self, tree: Path, inner: Path, timeout: float) -> Round:
        device = find_device(self.device) if self.device or self.metrics else None
        env = device.visibility() if device and self.device else {}
        with tempfile.TemporaryFile() as output:
            with metered(self.line, "total", device, self.metrics) as meter:
                ended = run_shell(
                    meter.command, tree / inner, timeout=timeout, env=env, stdout=output
                )
            output.seek(0)
            printed = output.read()
        try:
            reading = importers.read(printed, importers.Options(unit=self.unit, better=self.better))
        except Invalid as error:
            raise WorkloadError(
                ended.problem or f"printed no results: {error}", ended.log
            ) from None
        statuses = {result.status for run in reading.runs for result in run.results}
        # A tool may exit with an error just because of a case that its output reports.
        if ended.timed_out or (ended.problem and not statuses & {"wrong", "failed"}):
            raise WorkloadError(ended.problem, ended.log)
        metrics = [importers.Draft(results=meter.results)] if meter.results else []
        return Round([*reading.runs, *metrics], [*reading.warnings, *meter.warnings])

    def sample(self, tree: Path, inner: Path, timeout: float, changed: Series) -> Samples:
        if not self.device:
            return sampling.sample(self.line, tree / inner, {}, timeout)
        return sampling.sample_on(find_device(self.device), self.line, tree / inner, {}, timeout)


@dataclass(frozen=True)
class OwnBenchmarks:
    """Each side runs the benchmarks that it has, so a case that the edits add is checked too."""

    checkout: Path
    paths: Sequence[Path]
    """From the checkout's root."""
    python: str | None
    selection: Selection
    devices: Sequence[HostDevice]
    devices_are_chosen: bool
    name = "benchmarks"

    @classmethod
    def find(
        cls,
        paths: Sequence[Path],
        python: str | None,
        selection: Selection,
        device: str | None,
    ) -> "OwnBenchmarks":
        """By default they run on the processor and the first card."""
        checkout = trees.find_checkout(Path())
        root = checkout.resolve()
        for path in paths:
            find_files(path)
            if not path.resolve().is_relative_to(root):
                raise AgentError(
                    f"{path} is outside the checkout", "Each side runs its own commit's benchmarks."
                )
        inside = [path.resolve().relative_to(root) for path in paths]
        devices = [find_device(device)] if device else default_devices()[:2]
        return cls(checkout, inside, python, selection, devices, bool(device))

    def run(self, tree: Path, inner: Path, timeout: float) -> Round:
        files = [file for path in self.paths for file in find_files(path, tree, required=False)]
        # The build may have made an environment in the copy. The user's own is ignored by git.
        python = find_python(self.python, tree / inner, self.checkout / inner)
        benchmarks = Benchmarks(
            dict.fromkeys(files, tree), python, self.checkout, self.devices_are_chosen
        )
        supervision = Supervision(deadline=time.monotonic() + timeout)
        outcome = Round()
        for device in self.devices:
            measured = measure_benchmarks(
                benchmarks, device, Options(), supervision, self.selection
            )
            failures = [result.message for result in measured.results if result.status == "failed"]
            outcome.warnings += [*measured.warnings, *filter(None, failures)]
            if unchecked := sum(r.status == "ok" and r.verified is False for r in measured.results):
                outcome.warnings.append(
                    f"{unchecked:,} of the results are not verified by `expect`"
                )
            if measured.results:
                outcome.runs.append(
                    importers.Draft(device=device.document(), results=measured.results)
                )
        return outcome

    def sample(self, tree: Path, inner: Path, timeout: float, changed: Series) -> Samples:
        python = find_python(self.python, tree / inner, self.checkout / inner)
        paths = [f"./{path}" for path in self.paths]
        arguments = ["run", *paths, "--python", str(python), "--device", changed.device]
        command = sampling.harness_command(arguments, changed.name)
        return sampling.sample_on(find_device(changed.device), command, tree, {}, timeout)
