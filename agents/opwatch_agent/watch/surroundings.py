"""What surrounds a measurement: the epoch, the compilers, and waiting for a quiet device."""

import contextlib
import shutil
import time
from pathlib import Path

from opwatch_agent.errors import AgentError
from opwatch_agent.host import facts
from opwatch_agent.host.devices import HostDevice, find_device
from opwatch_agent.host.lock import host_lock
from opwatch_agent.measure.measurement import measure
from opwatch_agent.measure.supervisor import Supervision
from opwatch_agent.measure.targets import find_targets
from opwatch_agent.suites import Facts, Options
from opwatch_agent.terminal import say
from opwatch_agent.watch.config import Bench, WatchFile
from opwatch_agent.watch.offers import needs_a_build
from opwatch_agent.wire.run import EPOCH_KEYS

_COMPILERS = ("cc", "c++", "clang", "nvcc", "hipcc", "glslc")
# Seconds for which a backend's word on its driver and toolkit is believed.
_BELIEVED = 300
# How many seconds of waiting each second of other work earns.
_EARNED = 0.25
_LOOK_AGAIN = 0.5


def toolchain() -> str:
    """A text that changes when a compiler does."""
    found = [Path(path).resolve() for name in _COMPILERS if (path := shutil.which(name))]
    return " ".join(f"{path}@{path.stat().st_mtime:.0f}" for path in found)


class Epochs:
    """Tells which epoch a run would be in, without making one."""

    def __init__(self, watch: WatchFile) -> None:
        self._watch = watch
        self._of_backends: dict[tuple[str, str], Facts] = {}
        self._asked_at = time.monotonic()

    def of(self, bench: Bench, device: str) -> str:
        key = (bench.name, device)
        if bench.suite and key not in self._of_backends:
            self._of_backends[key] = self._ask_backend(bench, device)
        now = self._of_backends.get(key, {}) | facts.environment(find_device(device))
        return repr([now.get(name) for name in EPOCH_KEYS])

    def doubt(self) -> None:
        """Have backends asked again, unless they just were. An idle agent opens no device."""
        if time.monotonic() - self._asked_at > _BELIEVED:
            self._of_backends, self._asked_at = {}, time.monotonic()

    def _ask_backend(self, bench: Bench, device: str) -> Facts:
        # Without a build at hand, opwatch's own backend for the device sees the same driver.
        backend = None if needs_a_build(self._watch, bench) else bench.backend
        supervision = Supervision(env=bench.env)
        with host_lock(), contextlib.suppress(AgentError):
            [target] = find_targets(backend, device, None, supervision)
            told = measure(target, [], Options(), supervision).environment
            return {key: told[key] for key in told.keys() - facts.environment(target.device).keys()}
        return {}


class QuietWait:
    """Waits while a device is busy or hot, but cannot stall a host that is never quiet.

    A wait draws on a store of at most `limit` seconds, which the time between waits refills.
    """

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._left = limit
        self._since = time.monotonic()

    def wait_for(self, device: HostDevice) -> Facts:
        """Returns the conditions that record the wait."""
        started = time.monotonic()
        allowed = min(self._limit, self._left + _EARNED * (started - self._since))
        reasons = first = facts.disturbances(device)
        if reasons and allowed > 10 * _LOOK_AGAIN:
            say(f"{device.name} is {' and '.join(reasons)}: waiting up to {allowed:.0f} s.")
        while reasons and time.monotonic() - started + _LOOK_AGAIN <= allowed:
            time.sleep(_LOOK_AGAIN)
            reasons = facts.disturbances(device)
        self._since = time.monotonic()
        waited = self._since - started if first else 0.0
        self._left = max(0.0, allowed - waited)
        record: Facts = {"waited_s": round(waited, 1), "disturbed": bool(reasons)}
        return record | ({"waited_for": ", ".join(first)} if first else {})
