"""A case's memory and energy, which are measured after its time so that they cannot disturb it."""

from __future__ import annotations

import contextlib
import math
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

from opwatch_agent.bench import counters
from opwatch_agent.bench.counters import UnavailableError
from opwatch_agent.bench.loop import Progress, Subject

METRICS = ("memory", "energy")
UNITS = {"host_memory": "B", "device_memory": "B", "energy": "J"}
# Ten updates of the slowest counter.
ENERGY_SECONDS = 1.0
# Long enough for the polling to meet a buffer that a call holds only briefly.
_MEMORY_SECONDS = 0.2


class Meters:
    """Measures the metrics that were asked for, and notes those that this host cannot give."""

    def __init__(self, wanted: Sequence[str], cards: Sequence[str]) -> None:
        """`cards` are UUIDs, and none means the processor. Make it before they are opened."""
        self.wanted, self.cards = wanted, cards
        self.warnings: list[str] = []
        self._used_by_others = 0
        if cards and "memory" in wanted:
            with contextlib.suppress(UnavailableError):
                self._used_by_others = counters.card_memory(cards)

    def measure(self, subject: Subject, progress: Progress) -> list[dict[str, Any]]:
        """The fields of one result for each metric."""
        values: dict[str, float] = {}
        if "memory" in self.wanted:
            with self.noting("host_memory"):
                counters.reset_peak_resident_size()
                subject.run(0, 1)
                values["host_memory"] = counters.peak_resident_size()
            progress()
        if "memory" in self.wanted and self.cards:
            with self.noting("device_memory"):
                values["device_memory"] = _allocator_peak(subject) or self._card_peak(subject)
            progress()
        if "energy" in self.wanted:
            with self.noting("energy"):
                values["energy"] = self._energy_per_call(subject, progress)
        return [result_fields(metric, value) for metric, value in values.items()]

    @contextlib.contextmanager
    def noting(self, metric: str) -> Iterator[None]:
        try:
            yield
        except UnavailableError as reason:
            warning = f"{metric.replace('_', ' ')} is not measured: {reason}"
            self.warnings += [] if warning in self.warnings else [warning]

    def _card_peak(self, subject: Subject) -> float:
        with counters.polling(lambda: counters.card_memory(self.cards)) as readings:
            end = time.monotonic() + _MEMORY_SECONDS
            while time.monotonic() < end:
                subject.run(0, subject.calls)
        return max(0, max(used for _, used in readings) - self._used_by_others)

    def _energy_per_call(self, subject: Subject, progress: Progress) -> float:
        """The mean power between two updates of the counter, times the time of a call."""
        meter = counters.EnergyMeter(self.cards)
        if subject.one_call:
            raise UnavailableError(
                "a case that is reset or flushed between calls would be charged for that too"
            )
        calls = subject.calls
        while True:
            with counters.polling(meter.joules) as readings:
                started = time.monotonic()
                subject.run(0, calls)
                seconds = time.monotonic() - started
            progress()
            if seconds >= ENERGY_SECONDS:
                break
            calls = math.ceil(calls * min(1.2 * ENERGY_SECONDS / seconds, 100))
        if len(readings) < 2:
            raise UnavailableError("the counter does not advance")
        # The first reading is of unknown age, so the window opens at the first update. A call that
        # holds the interpreter's lock throughout allows no reading in between.
        (opened, before), (closed, after) = readings[1 if readings[3:] else 0], readings[-1]
        return (after - before) / (closed - opened) * seconds / calls


def result_fields(metric: str, value: float) -> dict[str, Any]:
    return {"metric": metric, "unit": UNITS[metric], "better": "lower", "value": value}


def _allocator_peak(subject: Subject) -> int:
    """The most that the libraries' allocators held in one call, or 0 if none is in use.

    They keep what is freed, and JAX takes most of a card at once, so the card's own figure would
    hide a change.
    """
    torch, cupy, jax = map(sys.modules.get, ("torch", "cupy", "jax"))
    torch_cuda = torch.cuda if torch and torch.cuda.is_initialized() else None
    pool = cupy.get_default_memory_pool() if cupy else None
    if torch_cuda:
        torch_cuda.reset_peak_memory_stats()
    if pool:
        pool.free_all_blocks()
    subject.run(0, 1)
    peak = torch_cuda.max_memory_allocated() if torch_cuda else 0
    peak += pool.total_bytes() if pool else 0
    if jax:
        # JAX cannot start its peak anew, so this one includes the reference and the rivals.
        peak += (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)
    return int(peak)
