"""Choosing between ordinary and streaming stores, by trying both."""

import math
from collections.abc import Callable

from opwatch_agent.backends.model import Kernel

_ROUNDS = 4
_TRIAL_SECONDS = 1e-3
_MOST_CALLS = 200


def with_faster_stores(make: Callable[[bool], Kernel]) -> Kernel:
    """The faster of `make(False)` and `make(True)`, which streams its output past the caches."""
    kernels = {"ordinary": make(False), "streaming": make(True)}
    best = dict.fromkeys(kernels, math.inf)
    for _ in range(_ROUNDS):
        for stores, kernel in kernels.items():
            # The first call finds the caches as the other kind left them, so it only sets the pace.
            calls = min(math.ceil(_TRIAL_SECONDS / max(kernel.run(1), 1e-9)), _MOST_CALLS)
            best[stores] = min(best[stores], kernel.run(calls) / calls)
    faster = min(best, key=best.__getitem__)
    kernels[faster].details["stores"] = faster
    return kernels[faster]
