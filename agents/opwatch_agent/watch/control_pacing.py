"""Keeping the controls from taking over a host on which they are slow."""

import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

# A control that takes no longer than this is measured before every run.
_CHEAP_SECONDS = 2.0
# Each second beyond that is paid for with this many seconds of other work.
_PAYBACK = 5


class ControlPacing:
    """Leaves out the controls that follow a slow one, until other work has made up for it.

    Each key, such as a bench on a device, is paced apart, so that none starves the others.
    """

    def __init__(self) -> None:
        self._due_at: dict[Hashable, float] = {}

    def is_due(self, key: Hashable) -> bool:
        return time.monotonic() >= self._due_at.setdefault(key, 0.0)

    @contextmanager
    def timing(self, key: Hashable) -> Iterator[None]:
        started = time.monotonic()
        yield
        ended = time.monotonic()
        excess = max(0.0, ended - started - _CHEAP_SECONDS)
        # The keys share the host, so together they keep to the share that one would have.
        self._due_at[key] = ended + excess * _PAYBACK * len(self._due_at)
