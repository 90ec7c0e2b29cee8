"""The devices that a build of ggml offers, and one of them opened."""

import ctypes
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from opwatch_agent.backends import threads
from opwatch_agent.backends.ggml import api, library
from opwatch_agent.backends.model import Backend, Slot
from opwatch_agent.errors import AgentError
from opwatch_agent.host.processor import host_cpu
from opwatch_agent.suites import Options

# A backend that ggml renamed keeps its series.
_FORMER_NAMES = {"mtl": "metal"}
_PCI_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


class GgmlBackend(Backend):
    name = "ggml"

    def __init__(self, slot: Slot, options: Options, lib: Path | None = None) -> None:
        super().__init__(slot, options, lib)
        self.details = threads.confine(options)
        self._library = library.load(lib)
        self.c = self._library.c
        offered = {offer.name: device for offer, device in _devices(self.c).items()}
        if slot.name not in offered:
            raise AgentError(
                f"ggml was asked for {slot.name}, "
                f"but the build in {lib} offers only: {', '.join(offered)}",
                "Rebuild it with that device's backend, or pass one of those as --device.",
            )
        self.device = offered[slot.name]
        self.stream = self.c.ggml_backend_dev_init(self.device, None)
        if not self.stream:
            raise AgentError(f"ggml lists {slot.name}, but could not start it")
        self._registry = self.c.ggml_backend_dev_backend_reg(self.device)
        self._set_threads()

    def _set_threads(self) -> None:
        name = b"ggml_backend_set_n_threads"
        if address := self.c.ggml_backend_reg_get_proc_address(self._registry, name):
            api.SetThreads(address)(self.stream, self.details["threads"])
        else:
            del self.details["threads"]

    @classmethod
    def slots(cls, lib: Path | None = None) -> list[Slot]:
        slots = list(_devices(library.load(lib).c))
        if not slots:
            raise AgentError(
                f"the ggml in {lib} offers no device",
                "Its backends, such as libggml-cpu, belong in the same folder as libggml.",
            )
        return slots

    def reported_name(self) -> str:
        name = _text(self.c.ggml_backend_reg_name(self._registry)).lower()
        return f"ggml-{_FORMER_NAMES.get(name, name)}"

    def libraries(self) -> Sequence[Path]:
        return self._library.files

    def free_memory(self) -> int:
        props = _props(self.c, self.device)
        # The processor reports all of its memory as free, and some devices report none at all.
        if self.slot.kind == "cpu" or not props.memory_total:
            return super().free_memory()
        return int(props.memory_free)


def _devices(c: ctypes.CDLL) -> dict[Slot, int]:
    """Each device's handle. Its index counts within its own backend, as in "Vulkan1"."""
    slots = {}
    for registry in map(c.ggml_backend_reg_get, range(c.ggml_backend_reg_count())):
        for index in range(c.ggml_backend_reg_dev_count(registry)):
            device = c.ggml_backend_reg_dev_get(registry, index)
            slot = _slot(_props(c, device), index)
            # BLAS and its like only multiply matrices for the processor, in its memory.
            has_memory = c.ggml_backend_dev_buffer_type(device) != c.ggml_backend_cpu_buffer_type()
            if slot.kind == "cpu" or has_memory:
                slots[slot] = device
    return slots


def _slot(props: api.DeviceProps, index: int) -> Slot:
    name, kind = _text(props.name), api.DEVICE_KINDS.get(props.type, "accelerator")
    if kind == "cpu":
        return replace(host_cpu(), name=name)
    address = _text(props.device_id).lower()
    pci = address if _PCI_ADDRESS.fullmatch(address) else None
    return Slot(name=name, index=index, kind=kind, model=_text(props.description) or name, pci=pci)


def _props(c: ctypes.CDLL, device: int) -> api.DeviceProps:
    props = api.DeviceProps()
    c.ggml_backend_dev_get_props(device, props)
    return props


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace").strip()
