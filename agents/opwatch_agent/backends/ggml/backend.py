"""One device of a build of ggml, opened."""

import ctypes
from collections.abc import Sequence
from pathlib import Path

from opwatch_agent.backends import threads
from opwatch_agent.backends.ggml import api, devices, library
from opwatch_agent.backends.model import Backend, Slot
from opwatch_agent.errors import AgentError
from opwatch_agent.suites import Facts, Options

# A backend that ggml renamed keeps its series.
_FORMER_NAMES = {"mtl": "metal"}


class GgmlBackend(Backend):
    name = "ggml"

    def __init__(self, slot: Slot, options: Options, lib: Path | None = None) -> None:
        super().__init__(slot, options, lib)
        self.details = threads.confine(options)
        self.library = library.load(lib)
        self.c = self.library.c
        offered = {offer.name: device for offer, device in devices.offered(self.library).items()}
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
        slots = list(devices.offered(library.load(lib)))
        if not slots:
            raise AgentError(
                f"the ggml in {lib} offers no device",
                "Its backends, such as libggml-cpu, belong in the same folder as libggml.",
            )
        return slots

    def reported_name(self) -> str:
        name = devices.backend_name(self.c, self.device).lower()
        return f"ggml-{_FORMER_NAMES.get(name, name)}"

    def environment(self) -> Facts:
        tools = self.library.compiler(), devices.runtime_version(self.library, self.device)
        return {"toolkit": ", ".join(filter(None, tools))} if any(tools) else {}

    @property
    def attends_to_f32(self) -> bool:
        """Until June 2025, attention on the processor aborted on f32 keys."""
        traits = self.library.function("ggml_get_type_traits_cpu")
        if traits is None:
            return True
        # The conversion from f32 is the first of a type's traits.
        traits.restype = ctypes.POINTER(ctypes.c_void_p)
        return bool(traits(api.TYPES["float32"])[0])

    def libraries(self) -> Sequence[Path]:
        return self.library.files

    def free_memory(self) -> int:
        props = devices.properties(self.c, self.device)
        # The processor reports all of its memory as free, and some devices report none at all.
        if self.slot.kind == "cpu" or not props.memory_total:
            return super().free_memory()
        return int(props.memory_free)
