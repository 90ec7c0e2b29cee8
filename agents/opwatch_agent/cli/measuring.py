"""What `opwatch-agent run` does: measure each device, show the results, keep and send them."""

import os
import shlex
import sys
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from opwatch_agent.checkout import Origin
from opwatch_agent.cli import run_table
from opwatch_agent.errors import AgentError
from opwatch_agent.host.lock import host_lock
from opwatch_agent.measure.measurement import Measurement, control, measure
from opwatch_agent.measure.supervisor import Supervision
from opwatch_agent.measure.targets import Target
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
    origin: Origin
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

    def execute(self, targets: Sequence[Target]) -> int:
        """Returns the exit status. What was measured is kept even if a later device fails."""
        runs: list[Run] = []
        try:
            with host_lock(lambda: say("Waiting for another build or measurement on this host.")):
                for target, suites in self._assign(targets):
                    runs.append(self._document(self._measure(target, suites)))
                    self._show(runs[-1])
        finally:
            refused = self._keep(runs)
        faulty = any(result.status in ("wrong", "failed") for run in runs for result in run.results)
        return 2 if refused else int(faulty)

    def _assign(self, targets: Sequence[Target]) -> list[tuple[Target, list[str]]]:
        """A device runs the suites that it has kernels for, and each must run somewhere."""
        for suite in self.suites:
            if not any(suite in target.suites for target in targets):
                targets[0].require([suite])
        work = [(t, [s for s in self.suites or t.suites if s in t.suites]) for t in targets]
        return [(target, suites) for target, suites in work if suites]

    def _measure(self, target: Target, suites: Sequence[str]) -> Measurement:
        columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}", markup=False)
        # It is redrawn only when a case reports: a thread would take time from the kernels.
        with Progress(
            *columns, console=err, transient=True, auto_refresh=False, disable=not err.is_terminal
        ) as bar:
            task = bar.add_task(printable(target.device.name), total=None)

            def on_case(case: Result, done: int, total: int) -> None:
                name = printable(run_table.title(case))
                bar.update(task, description=name, completed=done, total=total, refresh=True)

            return measure(target, suites, self.options, Supervision(self.timeout), on_case)

    def _document(self, measurement: Measurement) -> Run:
        if not measurement.results:
            raise AgentError(f"these options leave nothing to measure on {measurement.device.name}")
        digest = measurement.libraries_hash()
        command = shlex.join(["opwatch-agent", *sys.argv[1:]])
        return Run(
            id=str(uuid.uuid4()),
            project=self.origin.project,
            commit=self.origin.commit,
            branch=self.origin.branch,
            device=measurement.device.document(),
            environment=measurement.environment,
            conditions=measurement.conditions,
            started_at=measurement.started_at,
            command=command.encode(errors="replace").decode(),
            build=Build(hash=digest) if digest else None,
            results=[r.model_copy(update={"variant": self.variant}) for r in measurement.results],
        )

    def _show(self, run: Run) -> None:
        piped = self.output == STDOUT
        console = err if piped else out
        if not self.classic:
            roofline = peak.roofline(run.results)
            # A program that reads the runs, round after round, has no use for the ceilings.
            if roofline is None and not piped:
                roofline = peak.roofline(control(run.device.name, self.options))
            console.print(run_table.heading(run), soft_wrap=True)
            if not console.is_terminal:
                console.width = _UNWRAPPED
            console.print(run_table.table(run, roofline))
        for line in run_table.suite_lines(run, self.classic):
            console.print(plain(line), soft_wrap=True)
        for line in run_table.problems(run):
            say(line)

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
                        history.send_ancestry(server, self.origin.project, self.origin.commit.sha)
        return refused
