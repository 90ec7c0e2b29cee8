"""Which devices each backend offers, and which of them the user means."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opwatch_agent.backends import BACKENDS, OWN_BACKENDS
from opwatch_agent.errors import AgentError
from opwatch_agent.host import nvml
from opwatch_agent.host.devices import HostDevice, known_devices, pick
from opwatch_agent.host.names import name_slots
from opwatch_agent.host.processor import Slot
from opwatch_agent.measure.messages import Fault, Offer, Request
from opwatch_agent.measure.supervisor import Supervision, run_child
from opwatch_agent.terminal import warn


@dataclass(frozen=True)
class Target:
    """One device, driven by one backend."""

    backend: str
    lib: Path | None
    slot: Slot
    device: HostDevice
    suites: Sequence[str]
    """Those that the backend has kernels for."""

    def require(self, suites: Sequence[str]) -> None:
        if lacking := [suite for suite in suites if suite not in self.suites]:
            raise AgentError(
                f"the backend {self.backend} has no kernels for {', '.join(lacking)}",
                f"It runs: {', '.join(self.suites)}.",
            )


def offered(
    backend: str, lib: Path | None = None, supervision: Supervision | None = None
) -> list[Target]:
    """Raises AgentError, with what is missing, unless the backend offers at least one device."""
    BACKENDS.require(backend)
    if lib and not (lib := lib.expanduser().absolute()).exists():
        raise AgentError(
            f"{lib} does not exist", "Name the folder that holds the build's libraries."
        )
    request = Request(backend=backend, lib=lib)
    with contextlib.closing(run_child(request, supervision or Supervision())) as messages:
        answer = next(messages)
    if isinstance(answer, Fault):
        raise AgentError(f"{backend}: {answer.message}", answer.hint)
    assert isinstance(answer, Offer)
    if not answer.slots:
        raise AgentError(f"{backend}: it finds no device on this host")
    return [
        Target(backend, lib, slot, HostDevice.of(card), answer.suites)
        for slot, card in zip(answer.slots, name_slots(answer.slots), strict=True)
    ]


def find_targets(
    backend: str | None = None,
    device: str | None = None,
    lib: Path | None = None,
    supervision: Supervision | None = None,
) -> list[Target]:
    """Each device once, or the chosen one. Without a backend, on opwatch's own kernels."""
    if lib and not backend:
        raise AgentError(
            "a library's folder needs a backend to load it", "Pass --backend ggml or torch."
        )
    targets: list[Target] = []
    problems: dict[str, AgentError] = {}
    for name in [backend] if backend else OWN_BACKENDS:
        try:
            targets += offered(name, lib, supervision)
        except AgentError as problem:
            problems[name] = problem
        # An index counts cards, so the processor alone cannot settle it.
        if device and not device.isdigit() and (chosen := _chosen(device, targets)):
            return [chosen]
    if not targets:
        raise next(iter(problems.values()))
    if device is None:
        # Only a backend whose hardware is here is missed.
        for name, reason in problems.items():
            if name == "cpu" or (name == "cuda" and nvml.cards()):
                warn(str(reason))
        return _each_device_once(targets)
    # Were a driver missing, device 0 would silently be the processor.
    candidates = (
        targets if backend else [t for t in _each_device_once(targets) if t.slot.kind != "cpu"]
    )
    if chosen := _chosen(device, candidates):
        return [chosen]
    raise _not_offered(device, backend, targets, list(problems.values()))


def _chosen(word: str, targets: Sequence[Target]) -> Target | None:
    slot = pick(word, {target.slot: target.device.cards[0] for target in targets})
    return next((target for target in targets if target.slot == slot), None)


def _each_device_once(targets: Sequence[Target]) -> list[Target]:
    first: dict[str, Target] = {}
    for target in targets:
        first.setdefault(target.device.name, target)
    return list(first.values())


def _not_offered(
    word: str, backend: str | None, targets: Sequence[Target], problems: Sequence[AgentError]
) -> AgentError:
    known = known_devices().get(word)
    if known and known.name != known.cards[0].name:
        return AgentError(
            f"{word} is a set of cards, and a suite runs on one",
            f"Choose from: {', '.join(card.name for card in known.cards)}.",
        )
    listed = ", ".join(f"{t.device.name} ({t.slot.name})" for t in _each_device_once(targets))
    lib = targets[0].lib
    source = f"the {backend} build in {lib}" if lib else backend or "this host"
    hints = [problem.message for problem in problems]
    hints.append(
        "Rebuild it with support for that device, or choose one of these."
        if lib
        else "`opwatch-agent devices` says what each backend needs."
    )
    return AgentError(
        f"{word} was asked for, but {source} offers only: {listed}", "\n  ".join(hints)
    )
