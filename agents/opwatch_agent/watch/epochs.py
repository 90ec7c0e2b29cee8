"""Predicting a run's epoch, so that a watch notices a new driver before it measures."""

import contextlib
import time
from pathlib import Path

from opwatch_agent.errors import AgentError
from opwatch_agent.host import facts
from opwatch_agent.host.devices import find_device
from opwatch_agent.host.lock import host_lock
from opwatch_agent.measure.measurement import measure
from opwatch_agent.measure.supervisor import Supervision
from opwatch_agent.measure.targets import find_targets
from opwatch_agent.suites import Facts, Options
from opwatch_agent.watch.config import Bench, WatchFile
from opwatch_agent.watch.offers import needs_a_build
from opwatch_agent.watch.own_benchmarks import describe_toolkit
from opwatch_agent.wire.run import EPOCH_KEYS

# How long a backend's answer about its driver and toolkit is cached.
_CACHE_SECONDS = 300


class Epochs:
    """Tells which epoch a run would be in, without making one."""

    def __init__(self, watch: WatchFile) -> None:
        self._watch = watch
        self._of_backends: dict[tuple[str, str], Facts] = {}
        self._asked_at = time.monotonic()

    def of(self, bench: Bench, device: str, checkout: Path) -> str:
        key = (bench.name, device)
        if bench.suite and key not in self._of_backends:
            self._of_backends[key] = self._ask_backend(bench, device)
        now = self._of_backends.get(key, {}) | facts.environment(find_device(device))
        if bench.path:
            now["toolkit"] = describe_toolkit(bench, checkout)
        return repr([now.get(name) for name in EPOCH_KEYS])

    def expire_cache(self) -> None:
        """Have backends asked again, unless they just were. An idle agent opens no device."""
        if time.monotonic() - self._asked_at > _CACHE_SECONDS:
            self._of_backends, self._asked_at = {}, time.monotonic()

    def _ask_backend(self, bench: Bench, device: str) -> Facts:
        # Without a build at hand, opwatch's own backend for the device sees the same driver.
        backend = None if needs_a_build(self._watch, bench) else bench.backend
        supervision = Supervision(env=bench.env)
        with host_lock(), contextlib.suppress(AgentError):
            [target] = find_targets(backend, device, None, supervision)
            reported = measure(target, [], Options(), supervision).environment
            return {
                key: reported[key]
                for key in reported.keys() - facts.environment(target.device).keys()
            }
        return {}
