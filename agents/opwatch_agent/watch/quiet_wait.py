"""Waiting for a device that is busy or hot."""

import time

from opwatch_agent.host import facts
from opwatch_agent.host.devices import HostDevice
from opwatch_agent.suites import Facts
from opwatch_agent.terminal import say

# How many seconds of waiting each second of other work adds to the budget.
_REFILL_RATE = 0.25
_POLL_SECONDS = 0.5


class QuietWait:
    """Waits while a device is busy or hot, but cannot stall a host that is never quiet.

    A wait draws on a budget of at most `limit` seconds, which the time between waits refills.
    """

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._budget = limit
        self._since = time.monotonic()

    def wait_for(self, device: HostDevice) -> Facts:
        """Returns the conditions that record the wait."""
        started = time.monotonic()
        allowed = min(self._limit, self._budget + _REFILL_RATE * (started - self._since))
        reasons = first = facts.disturbances(device)
        if reasons and allowed > 10 * _POLL_SECONDS:
            say(f"{device.name} is {' and '.join(reasons)}: waiting up to {allowed:.0f} s.")
        while reasons and time.monotonic() - started + _POLL_SECONDS <= allowed:
            time.sleep(_POLL_SECONDS)
            reasons = facts.disturbances(device)
        self._since = time.monotonic()
        waited = self._since - started if first else 0.0
        self._budget = max(0.0, allowed - waited)
        record: Facts = {"waited_s": round(waited, 1), "disturbed": bool(reasons)}
        return record | ({"waited_for": ", ".join(first)} if first else {})
