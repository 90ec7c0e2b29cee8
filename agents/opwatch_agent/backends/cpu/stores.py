"""Choosing between ordinary and streaming stores, by trying both."""

from collections.abc import Callable

from opwatch_agent.backends.model import Kernel

_TRIALS = 3


def with_faster_stores(make: Callable[[bool], Kernel]) -> Kernel:
    """The faster of `make(False)` and `make(True)`, which streams its output past the caches."""
    kernels = {"ordinary": make(False), "streaming": make(True)}
    best = dict.fromkeys(kernels, float("inf"))
    for _ in range(2):
        for stores, kernel in kernels.items():
            # Calls come in a row, because the first finds the caches as the other kind left them.
            best[stores] = min(best[stores], *(kernel.run(1) for _ in range(_TRIALS)))
    faster = min(best, key=best.__getitem__)
    kernels[faster].details["stores"] = faster
    return kernels[faster]
