"""Collects what child processes measure on one device, starting a new one after each fault."""

import contextlib
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from opwatch_agent.host import facts
from opwatch_agent.host.devices import HostDevice
from opwatch_agent.measure import build_hash
from opwatch_agent.measure.messages import Fault, Measured, Message, Plan, Selection
from opwatch_agent.measure.timing import without_value
from opwatch_agent.suites import Facts
from opwatch_agent.wire import Result

OnCase = Callable[[Result, int, int], None]
"""Told of each case as it starts: the case, how many came before it, and how many there are."""
Start = Callable[[int], Generator[Message, None, None]]
"""Starts a child, given how many cases earlier children have dealt with."""


@dataclass
class Measurement:
    device: HostDevice
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    results: list[Result] = field(default_factory=list)
    environment: Facts = field(default_factory=dict)
    conditions: Facts = field(default_factory=dict)
    libraries: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """What the user should know, such as that a counter cannot be read. They may repeat."""
    mistakes: list[str] = field(default_factory=list)
    """How benchmarks are declared wrongly. Their cases are among the results, as failed."""

    def libraries_hash(self) -> str | None:
        return build_hash.of_files(self.libraries) if self.libraries else None


def card_ids(device: HostDevice) -> list[str]:
    """What NVML is asked for. It refuses the name of a card that has no UUID, as it should."""
    return [card.uuid or card.name for card in device.cards if card.kind != "cpu"]


@contextlib.contextmanager
def measuring(device: HostDevice) -> Iterator[Measurement]:
    """An empty measurement, which gets the host's facts once it has been filled."""
    measurement = Measurement(device)
    load = facts.conditions(device).get("load")
    yield measurement
    measurement.environment |= facts.environment(device)
    # The load afterwards would count the measurement itself.
    if load is not None:
        measurement.conditions["load"] = load


def collect(
    measurement: Measurement, start: Start, selection: Selection, on_case: OnCase
) -> Fault | None:
    """Add every case's results. Returns the fault of a child that could not even name its cases."""
    collector = _Collector(measurement, selection, on_case)
    while not collector.is_finished():
        with contextlib.closing(start(collector.done)) as messages:
            if fault := collector.read(messages):
                return fault
    return None


@dataclass
class _Collector:
    measurement: Measurement
    selection: Selection
    on_case: OnCase
    cases: list[Result] | None = None
    done: int = 0

    def is_finished(self) -> bool:
        return self.cases is not None and self.done >= len(self.cases)

    def read(self, messages: Iterator[Message]) -> Fault | None:
        """Take in what one child measures, until it has finished, failed or had its turn."""
        opened = False
        for message in messages:
            if isinstance(message, Fault):
                if self.cases is None:
                    return message
                # A device that no longer opens fails all the cases that are left.
                self._fail(self.cases[self.done : self.done + 1 if opened else None], message)
                break
            if isinstance(message, Plan):
                opened = True
                self._plan(message)
            elif isinstance(message, Measured):
                self._keep(message)
                # A process's memory would include what its earlier cases left behind.
                if "memory" in self.selection.metrics:
                    break
            if self.is_finished():
                break
            if self.cases:
                self.on_case(self.cases[self.done], self.done, len(self.cases))
        return None

    def _plan(self, plan: Plan) -> None:
        self.cases = plan.cases
        self.measurement.environment |= plan.environment
        if self.selection.list_only:
            self.measurement.results += plan.cases
            self.done = len(plan.cases)

    def _keep(self, message: Measured) -> None:
        measurement = self.measurement
        measurement.results += message.results
        measurement.warnings += message.warnings
        measurement.libraries = list(dict.fromkeys([*measurement.libraries, *message.libraries]))
        now = facts.conditions(measurement.device)
        measurement.conditions = facts.worst([measurement.conditions, now])
        self.done += 1

    def _fail(self, cases: list[Result], fault: Fault) -> None:
        self.measurement.results += [without_value(c, fault.status, str(fault)) for c in cases]
        self.measurement.mistakes += [fault.message] if fault.is_mistake else []
        self.done += len(cases)
