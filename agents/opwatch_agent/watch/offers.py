"""Which devices each bench runs on, checked against this host before anything is built."""

from pathlib import Path

from opwatch_agent.backends import BACKENDS, OWN_BACKENDS
from opwatch_agent.errors import AgentError
from opwatch_agent.host.devices import find_device
from opwatch_agent.measure.benchmark_files import find_python
from opwatch_agent.measure.benchmarks import default_devices
from opwatch_agent.measure.supervisor import Supervision
from opwatch_agent.measure.targets import Target, find_targets
from opwatch_agent.suites import load_suite
from opwatch_agent.terminal import warn
from opwatch_agent.toml_files import errors_prefixed_with
from opwatch_agent.watch.builds import Built
from opwatch_agent.watch.config import Bench, WatchFile, bench_key
from opwatch_agent.watch.ledger import Ledger
from opwatch_agent.wire.jobs import Offer


class Offers:
    """Every bench with each of its variants and devices.

    A library such as ggml tells its devices only once it is built. Until then the devices that it
    had last time stand in for them, or else the processor.
    """

    def __init__(self, watch: WatchFile, ledger: Ledger) -> None:
        self._ledger = ledger
        self._benches = {bench.name: bench for bench in watch.bench}
        self._devices: dict[tuple[str, str], list[str]] = {}
        self._provisional: set[tuple[str, str]] = set()
        for bench in watch.bench:
            names = _check(watch, bench)
            for variant in watch.variants(bench):
                key = (bench.name, variant)
                self._devices[key] = names or ledger.note(_note(key)) or [find_device().name]
                if not names:
                    self._provisional.add(key)

    def all(self) -> list[Offer]:
        return [
            Offer(device=device, bench=bench, variant=variant)
            for (bench, variant), devices in self._devices.items()
            for device in devices
        ]

    def bench(self, offer: Offer) -> Bench:
        return self._benches[offer.bench]

    def discover(self, variant: str, built: Built) -> None:
        """Ask the first sound build of a variant for its devices."""
        for key in [key for key in self._provisional if key[1] == variant and not built.problem]:
            try:
                bench_targets = targets(self._benches[key[0]], None, built.folder)
            except AgentError as error:
                warn(f"cannot tell the devices of {key[0]}: {error}")
                continue
            self._devices[key] = [target.device.name for target in bench_targets]
            self._ledger.set_note(_note(key), self._devices[key])
            self._provisional.remove(key)


def targets(bench: Bench, device: str | None, checkout: Path = Path()) -> list[Target]:
    return find_targets(bench.backend, device, library(bench, checkout), Supervision(env=bench.env))


def library(bench: Bench, checkout: Path) -> Path | None:
    return checkout / Path(bench.lib).expanduser() if bench.lib else None


def needs_a_build(watch: WatchFile, bench: Bench) -> bool:
    """Whether the suite's backend comes from the checkout, and cannot be opened without it."""
    return bench.backend not in (None, *OWN_BACKENDS) and bool(watch.build or bench.lib)


def _check(watch: WatchFile, bench: Bench) -> list[str]:
    """The names of the bench's devices. Empty if only a build can tell."""
    key = bench_key(watch, bench)
    if bench.path:
        bench.options(f"{key}.params.")
        # A relative path is in the checkout, where the build may make it.
        if bench.python and ("/" not in bench.python or bench.python.startswith(("/", "~"))):
            with errors_prefixed_with(f"{key}.python"):
                find_python(bench.python, Path())
        if not bench.devices:
            return [device.name for device in default_devices()]
    if not bench.suite:
        with errors_prefixed_with(f"{key}.devices"):
            return _distinct([find_device(word).name for word in bench.devices or ["CPU"]])
    with errors_prefixed_with(f"{key}.suite"):
        suite = load_suite(bench.suite)
    options = bench.options(f"{key}.params.")
    with errors_prefixed_with(f"{key}.params"):
        suite.cases(options)
    with errors_prefixed_with(f"{key}.backend"):
        BACKENDS.require(bench.backend or OWN_BACKENDS[0])
    with errors_prefixed_with(f"{key}.{'devices' if bench.devices else 'backend'}"):
        if needs_a_build(watch, bench):
            return _distinct([find_device(word).name for word in bench.devices or []])
        bench_targets = [target for word in bench.devices or () for target in targets(bench, word)]
        bench_targets = bench_targets or targets(bench, None)
    if lacking := [target.backend for target in bench_targets if bench.suite not in target.suites]:
        raise AgentError(f"{key}.backend: {lacking[0]} has no kernels for {bench.suite}")
    return _distinct([target.device.name for target in bench_targets])


def _distinct(names: list[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _note(key: tuple[str, str]) -> str:
    return f"devices {key!r}"
