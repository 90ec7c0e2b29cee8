"""Timing a user's function: on the device's own clock where that sees its work, else by waiting."""

from __future__ import annotations

import functools
import gc
import inspect
import sys
import time
from collections.abc import Callable
from itertools import repeat
from pathlib import Path
from typing import Any

from opwatch_agent.bench import arrays, cuda
from opwatch_agent.bench.declarations import Skip, Work

# A device's clock leaves out this much of the host's time to launch a call, and shows the rest.
HIDDEN_LAUNCH_SECONDS = 50e-6
# The driver queues about a thousand launches and then blocks, so a longer lead gains nothing.
_LONGEST_HEAD_START = 0.025
_PROBE_SECONDS = 0.005
_MOST_PROBE_CALLS = 50
# No kernel occupies a stream for less.
_SHORTEST_KERNEL_SECONDS = 0.3e-6
# What it takes to notice that a device has finished.
_WAKE_UP_SECONDS = 50e-6
_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")


class Timer:
    """Makes the calls of one function of a `Work`."""

    def __init__(self, function: Callable[[], Any], work: Work, on_device: bool) -> None:
        self._function, self._call = function, function
        self._work, self._on_device = work, on_device
        self._waits = [work.synchronize] if work.synchronize else []
        self._cuda: cuda.Context | None = None
        self._by_events = False
        self.flushes = work.flush_cache

    @property
    def one_call(self) -> bool:
        return bool(self._work.reset or self._work.flush_cache)

    @property
    def clock(self) -> str:
        return "device" if self._by_events else "host"

    def first_output(self) -> Any:
        """Make the first call, and learn from its output how to wait for the others."""
        output = self.output()
        if inspect.isgenerator(output) or inspect.iscoroutine(output):
            raise TypeError(
                f"the call returned a {type(output).__name__}, whose work would not be timed. "
                "Run it to its end inside the call."
            )
        if _wait_for(output):
            self._call = self._call_and_wait
        if self._on_device and (context := cuda.Context.current()):
            self._cuda = context
            self._waits.append(context.synchronize)
        elif wait := _torch_accelerator_wait(output, self._on_device):
            if self.flushes:
                raise Skip("`flush_cache` works on processors and NVIDIA's cards only")
            self._waits.append(wait)
        self._wait()
        return output

    def output(self) -> Any:
        """The finished output of one more call, which is not timed."""
        if self._work.reset:
            self._work.reset()
        output = self._call()
        self._wait()
        return output

    def choose_clock(self) -> None:
        """Use CUDA's events, unless the work is not all on the stream that they time."""
        if not self._cuda or self._call is not self._function or self._work.synchronize:
            return
        once = min(self.run(0, 1) for _ in range(3))
        calls = 1 if self.one_call else max(1, min(int(_PROBE_SECONDS / once), _MOST_PROBE_CALLS))
        # Other streams are still busy when the null stream has ended.
        waited = min(self.run(0, calls) for _ in range(3))
        if waited > 1.1 * max(self._on_stream(calls, 0) for _ in range(3)) + _WAKE_UP_SECONDS:
            return
        # Given time to submit every call, a stream that gets no work takes no time.
        lead = 2 * waited + _PROBE_SECONDS
        idle = min(self._cuda.time(lambda: None, _PROBE_SECONDS) for _ in range(3))
        busy = min(self._on_stream(calls, lead) for _ in range(3))
        self._by_events = busy - idle > calls * _SHORTEST_KERNEL_SECONDS

    def run(self, repetition: int, calls: int) -> float:
        """The seconds that so many calls take. As in `timeit`, no garbage is collected in them."""
        collecting = gc.isenabled()
        gc.disable()
        try:
            if self._by_events:
                lead = min((calls + 1) * HIDDEN_LAUNCH_SECONDS, _LONGEST_HEAD_START)
                return self._on_stream(calls, lead)
            return self._on_host(calls)
        finally:
            if collecting:
                gc.enable()

    def stop_flushing(self) -> None:
        """Free the buffers that empty the caches, which are no part of the case's memory."""
        self.flushes = False
        _host_flush_buffer.cache_clear()
        if self._cuda:
            self._cuda.release_flush_buffer()

    def _on_host(self, calls: int) -> float:
        self._prepare()
        call, waits, turns, clock = self._call, self._waits, repeat(None, calls), time.perf_counter
        started = clock()
        for _ in turns:
            call()
        for wait in waits:
            wait()
        # A clock that ticks slowly can read the same twice.
        return max(clock() - started, 1e-9)

    def _on_stream(self, calls: int, head_start: float) -> float:
        assert self._cuda
        self._prepare()
        call = self._call

        def submit() -> None:
            for _ in repeat(None, calls):
                call()

        return max(self._cuda.time(submit, head_start), 1e-9)

    def _prepare(self) -> None:
        if self._work.reset:
            _wait_for(self._work.reset())
        if self.flushes and self._cuda:
            self._cuda.flush_cache()
        elif self.flushes:
            # It reads, because a large fill is written past the cache.
            _host_flush_buffer().find(0)
        self._wait()

    def _wait(self) -> None:
        for wait in self._waits:
            wait()

    def _call_and_wait(self) -> Any:
        """Calls that were only waited for together could overlap, and would seem too fast."""
        output = self._function()
        _wait_for(output)
        return output


def _wait_for(output: object) -> bool:
    """Wait for the parts of an output that are asynchronous. Returns whether there were any."""
    waited = False
    for part in [output] if arrays.waiting_method(output) else _leaves(output):
        if wait := arrays.waiting_method(part):
            wait()
            waited = True
    return waited


def _leaves(output: object) -> list[Any]:
    leaves = [part for _, part in arrays.parts(output)]
    # JAX knows the containers that were registered with it.
    return list(jax.tree_util.tree_leaves(leaves)) if (jax := sys.modules.get("jax")) else leaves


def _torch_accelerator_wait(output: object, on_device: bool) -> Callable[[], object] | None:
    """How PyTorch waits for a device that CUDA's driver does not know, such as ROCm's or MPS."""
    if not (torch := sys.modules.get("torch")):
        return None
    kinds = [part.device.type for part in _leaves(output) if arrays.is_tensor(part)]
    if on_device:
        kinds += [k for k in ("cuda", "xpu", "mps") if hasattr(torch, k) and _has_device(torch, k)]
    kind = next((kind for kind in kinds if kind != "cpu"), "")
    return getattr(getattr(torch, kind, None), "synchronize", None)


def _has_device(torch: Any, kind: str) -> bool:
    return bool(getattr(getattr(torch, kind), "is_available", bool)())


@functools.cache
def _host_flush_buffer() -> bytes:
    """Four times the largest cache, since a cache does not evict in strict order."""
    sizes = [int(file.read_text().strip().rstrip("K")) << 10 for file in _CACHES.glob("*/size")]
    return b"\1" * min(4 * max(sizes, default=32 << 20), 1 << 30)
