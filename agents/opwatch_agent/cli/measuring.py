"""What `opwatch-agent run` does: measure each device, show the results, keep and send them."""

import os
import shlex
import sys
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from opwatch_agent.backends import OWN_BACKENDS
from opwatch_agent.checkout import Origin
from opwatch_agent.cli import run_table
from opwatch_agent.cli.run_tasks import Task
from opwatch_agent.errors import AgentError
from opwatch_agent.host.lock import host_lock
from opwatch_agent.measure import peak_cache
from opwatch_agent.measure.collecting import Measurement
from opwatch_agent.suites import Options, load_suite, peak
from opwatch_agent.terminal import err, out, plain, printable, say, warn
from opwatch_agent.wire import Build, Result, Run

STDOUT = Path("-")
_UNWRAPPED = 10_000


@dataclass(frozen=True)
class RunCommand:
    suites: Sequence[str]
    """None named means all that the backend has."""
    options: Options
    timeout: float
    patterns: Sequence[str]
    variant: str
    output: Path | None
    classic: bool

    def check(self) -> None:
        """Refuse what would go wrong, before any time is spent measuring."""
        if not self.timeout >= 1:
            raise AgentError("--timeout must be at least 1 second")
        if printable(self.variant) != self.variant:
            raise AgentError(f"--variant {self.variant!r} holds characters that cannot be printed")
        if self.classic and self.output == STDOUT:
            raise AgentError(
                "--classic and `--output -` both write to standard output", "Give --output a file."
            )
        for suite in map(load_suite, self.suites):
            suite.cases(self.options)
            if self.classic and not suite.classic:
                warn(f"{suite.name} has no classic lines")
        if self.output and self.output != STDOUT:
            place = self.output if self.output.exists() else self.output.parent
            if self.output.is_dir() or not os.access(place, os.W_OK):
                raise AgentError(
                    f"cannot write to {self.output}", "Name a file in a folder that exists."
                )

    def list_cases(self, tasks: Sequence[Task]) -> int:
        """Print the title of each case once. Returns the exit status."""
        measurements = [self._measure(task) for task in tasks]
        self._check(measurements)
        cases = [result for measurement in measurements for result in measurement.results]
        # A case that was only listed has no message.
        for line in dict.fromkeys(run_table.title(case) for case in cases if case.message is None):
            out.print(plain(line), soft_wrap=True)
        for line in run_table.problems([case for case in cases if case.message is not None]):
            say(line)
        return int(any(case.status == "failed" for case in cases))

    def execute(self, tasks: Sequence[Task], origin: Origin) -> int:
        """Returns the exit status. What was measured is kept even if a later device fails."""
        runs: list[Run] = []
        measurements: list[Measurement] = []
        try:
            with host_lock(lambda: say("Waiting for another build or measurement on this host.")):
                for task in tasks:
                    measurements.append(self._measure(task))
                    if measurements[-1].results:
                        runs.append(self._document(measurements[-1], origin))
                        self._show(runs[-1], task, measurements[-1].mistakes)
        finally:
            refused = self._keep(runs)
        self._check(measurements)
        faulty = any(result.status in ("wrong", "failed") for run in runs for result in run.results)
        return 2 if refused else int(faulty)

    def _check(self, measurements: Sequence[Measurement]) -> None:
        """Give the warnings, and raise what makes the whole command an error."""
        for warning in dict.fromkeys(
            text for measurement in measurements for text in measurement.warnings
        ):
            warn(warning)
        if mistakes := [text for measurement in measurements for text in measurement.mistakes]:
            raise AgentError("\nerror: ".join(dict.fromkeys(mistakes)))
        if any(measurement.results for measurement in measurements):
            return
        if self.patterns:
            raise AgentError(
                f"no case matches -k {shlex.join(self.patterns)}", "Without -k, --list shows them."
            )
        raise AgentError(
            "these arguments leave nothing to measure",
            "In a file of your own, a benchmark is a function that has @benchmark above it.",
        )

    def _measure(self, task: Task) -> Measurement:
        columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}", markup=False)
        # It is redrawn only when a case reports: a thread would take time from the kernels.
        with Progress(
            *columns, console=err, transient=True, auto_refresh=False, disable=not err.is_terminal
        ) as bar:
            row = bar.add_task(printable(task.device.name), total=None)

            def on_case(case: Result, done: int, total: int) -> None:
                name = printable(run_table.title(case))
                bar.update(row, description=name, completed=done, total=total, refresh=True)

            return task.measure(on_case)

    def _document(self, measurement: Measurement, origin: Origin) -> Run:
        digest = measurement.libraries_hash()
        command = shlex.join(["opwatch-agent", *sys.argv[1:]])
        return Run(
            id=str(uuid.uuid4()),
            project=origin.project,
            commit=origin.commit,
            branch=origin.branch,
            device=measurement.device.document(),
            environment=measurement.environment,
            conditions=measurement.conditions,
            started_at=measurement.started_at,
            command=command.encode(errors="replace").decode(),
            build=Build(hash=digest) if digest else None,
            results=[r.model_copy(update={"variant": self.variant}) for r in measurement.results],
        )

    def _show(self, run: Run, task: Task, mistakes: Sequence[str]) -> None:
        piped = self.output == STDOUT
        console = err if piped else out
        device = run.device.name
        # A program that reads the runs, round after round, has no use for the ceilings.
        rated = not piped and any(map(run_table.is_rated, run.results))
        roofline = peak.roofline(run.results) if task.suites else None
        if roofline and run.results[0].backend in OWN_BACKENDS:
            peak_cache.remember(device, self.options, roofline)
        if not (self.classic and task.suites):
            if rated and not roofline:
                roofline = peak_cache.remembered(device, self.options)
            if rated and not roofline and task.suites:
                roofline = peak_cache.measure(device, self.options)
            console.print(run_table.heading(run), soft_wrap=True)
            if not console.is_terminal:
                console.width = _UNWRAPPED
            console.print(run_table.table(run, roofline))
        for line in run_table.suite_lines(run, self.classic) if task.suites else []:
            console.print(plain(line), soft_wrap=True)
        # A mistake is told at the end, as an error.
        others = [r for r in run.results if not any(m.endswith(f"{r.message}") for m in mistakes)]
        for line in run_table.problems(others):
            say(line)
        # The peak takes far longer than one small benchmark, whose table does not wait for it.
        if rated and not roofline and not task.suites:
            say(f"Measuring the peak of {device}, which is remembered for a day.")
            if roofline := peak_cache.measure(device, self.options):
                console.print(run_table.shares(run, roofline))

    def _keep(self, runs: Sequence[Run]) -> bool:
        """Write the runs and send them. Returns whether the server refused any."""
        lines = "".join(run.model_dump_json(exclude_none=True) + "\n" for run in runs).encode()
        refused = False
        try:
            if self.output == STDOUT:
                sys.stdout.buffer.write(lines)
            elif self.output and runs:
                self.output.write_bytes(lines)
        finally:
            if os.environ.get("OPWATCH_URL"):
                from opwatch_agent.client import Client, deliver, history

                delivery = deliver(runs)
                refused = delivery.refused > 0
                if delivery.sent:
                    with Client() as server:
                        history.send_ancestry(server, runs[0].project, runs[0].commit.sha)
        return refused
