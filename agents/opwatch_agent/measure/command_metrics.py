"""The memory and the energy of a command that prints its own timings."""

import contextlib
import shlex
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opwatch_agent.bench import counters
from opwatch_agent.bench.metrics import ENERGY_SECONDS, Meters, result_fields
from opwatch_agent.host.devices import HostDevice
from opwatch_agent.measure.collecting import card_ids
from opwatch_agent.wire import Result

SUITE = "command"
_PEAK_MEMORY = Path(__file__).with_name("peak_memory.py")
# Often enough for memory that a command holds, and seldom enough to leave its timings alone.
_POLL_SECONDS = 0.05


@dataclass
class Metered:
    command: str
    """What to run in place of the user's command."""
    results: list[Result] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@contextlib.contextmanager
def metered(
    command: str, name: str, device: HostDevice | None, metrics: Sequence[str]
) -> Iterator[Metered]:
    """Run the command that this gives inside the block. The results are there when it has ended."""
    meters, values = Meters(metrics, card_ids(device) if device else []), dict[str, float]()
    outcome = Metered(command, warnings=meters.warnings)
    with contextlib.ExitStack() as running:
        if "memory" in metrics:
            outcome.command = running.enter_context(_host_memory(command, values))
        wanted = {
            "device_memory": "memory" in metrics and meters.cards and _device_memory,
            "energy": "energy" in metrics and _energy,
        }
        for metric, meter in wanted.items():
            if meter:
                with meters.noting(metric):
                    running.enter_context(meter(meters, values))
        yield outcome
    outcome.results = [
        Result(suite=SUITE, name=name, **result_fields(metric, value))
        for metric, value in values.items()
    ]


@contextlib.contextmanager
def _host_memory(command: str, values: dict[str, float]) -> Iterator[str]:
    with tempfile.NamedTemporaryFile() as report:
        words = [sys.executable, "-I", "-S", str(_PEAK_MEMORY), report.name, command]
        yield f"exec {shlex.join(words)}"
        if peak := report.read():
            values["host_memory"] = int(peak)


@contextlib.contextmanager
def _device_memory(meters: Meters, values: dict[str, float]) -> Iterator[None]:
    polling = counters.polling(lambda: counters.card_memory(meters.cards), _POLL_SECONDS)
    with contextlib.ExitStack() as running:
        readings = running.enter_context(polling)
        yield
        with meters.noting("device_memory"):
            running.close()
            values["device_memory"] = max(used for _, used in readings) - readings[0][1]


@contextlib.contextmanager
def _energy(meters: Meters, values: dict[str, float]) -> Iterator[None]:
    polling = counters.polling(counters.EnergyMeter(meters.cards).joules, _POLL_SECONDS)
    with contextlib.ExitStack() as running:
        readings = running.enter_context(polling)
        yield
        with meters.noting("energy"):
            running.close()
            if meters.cards and time.monotonic() - readings[0][0] < ENERGY_SECONDS:
                raise counters.UnavailableError("a card's counter is too coarse for under a second")
            if len(readings) < 2:
                raise counters.UnavailableError("the counter does not advance")
            values["energy"] = readings[-1][1] - readings[0][1]
