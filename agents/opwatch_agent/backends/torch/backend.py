"""The devices that PyTorch offers, and what the modules of its suites build their kernels with."""

import importlib
import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from opwatch_agent.backends import threads
from opwatch_agent.backends.model import Backend, Kernel, Slot, host_clock
from opwatch_agent.errors import AgentError
from opwatch_agent.extras import install_command
from opwatch_agent.host.processor import host_cpu, nvidia_uuid
from opwatch_agent.suites import Facts, Options, Output, generator

if TYPE_CHECKING:
    from torch import Tensor

_MPS = "MPS"
_ELEMENTS_AT_ONCE = 1 << 22


@dataclass
class TensorOutput(Output):
    """A contiguous tensor. An op that has no `out` argument replaces it in each call."""

    tensor: "Tensor"

    @property
    def size(self) -> int:
        return int(self.tensor.numel())

    def fill(self, byte: int) -> None:
        self.tensor.untyped_storage().fill_(byte)

    def read(self, start: int, count: int) -> NDArray[Any]:
        elements: NDArray[Any] = self.tensor.view(-1)[start : start + count].cpu().numpy()
        return elements


class TorchBackend(Backend):
    name = "torch"

    def __init__(self, slot: Slot, options: Options, lib: Path | None = None) -> None:
        super().__init__(slot, options, lib)
        self.details = threads.confine(options)
        self._torch = torch = _imported(lib)
        offered = [offer.name for offer in self.slots(lib)]
        if slot.name not in offered:
            raise AgentError(
                f"torch was asked for {slot.name}, "
                f"but PyTorch {torch.__version__} offers only: {', '.join(offered)}",
                "Install a build of it for that device, or pass one of those as --device.",
            )
        self.details["torch"] = str(torch.__version__)
        if slot.kind == "cpu":
            self.device = torch.device("cpu")
            torch.set_num_threads(self.details["threads"])
            return
        del self.details["threads"]
        self.device = torch.device("mps") if slot.name == _MPS else torch.device("cuda", slot.index)
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)

    @classmethod
    def slots(cls, lib: Path | None = None) -> list[Slot]:
        torch = _imported(lib)
        cards = torch.cuda.device_count() if torch.cuda.is_available() else 0
        slots = [host_cpu(), *(_card(torch, index) for index in range(cards))]
        if torch.backends.mps.is_available():
            slots.append(Slot(name=_MPS, kind="gpu", model=host_cpu().model, vendor="apple"))
        return slots

    def environment(self) -> Facts:
        """A PyTorch in `lib` is the code under test, so there its own version starts no epoch."""
        version = self._torch.version
        compiler = re.search(r"- ((?:GCC|clang) [\d.]+)", self._torch.__config__.show())
        tools = [
            None if self.lib else f"PyTorch {self._torch.__version__}",
            compiler and compiler[1],
            version.cuda and f"CUDA {version.cuda}",
            version.hip and f"ROCm {version.hip}",
        ]
        return {"toolkit": ", ".join(filter(None, tools))} if any(tools) else {}

    def libraries(self) -> Sequence[Path]:
        folder = Path(self._torch.__file__).with_name("lib")
        return sorted([*folder.glob("libtorch_*"), *folder.glob("libc10*")])

    def free_memory(self) -> int:
        if self.device.type == "cuda":
            # PyTorch still holds what the last case freed.
            self._torch.cuda.empty_cache()
            return int(self._torch.cuda.mem_get_info()[0])
        if self.device.type == "mps":
            self._torch.mps.empty_cache()
            return min(int(self._torch.mps.recommended_max_memory()), super().free_memory())
        return super().free_memory()

    def empty(self, shape: Sequence[int]) -> "Tensor":
        return self._torch.empty(tuple(shape), dtype=self._torch.float32, device=self.device)

    def generated(self, shape: Sequence[int], seed: int = generator.SEED) -> "Tensor":
        tensor = self.empty(shape)
        for number, part in enumerate(tensor.view(-1).split(_ELEMENTS_AT_ONCE)):
            values = generator.values(part.numel(), seed, start=number * _ELEMENTS_AT_ONCE)
            part.copy_(self._torch.from_numpy(values))
        return tensor

    def synchronise(self) -> None:
        if self.device.type != "cpu":
            getattr(self._torch, self.device.type).synchronize()

    def kernel(self, call: Callable[[], object], output: TensorOutput) -> Kernel:
        on_card = self.device.type == "cuda"
        run = self._event_clock(call) if on_card else host_clock(call, self.synchronise)
        return Kernel(run=run, output=output, details=dict(self.details))

    def _event_clock(self, call: Callable[[], object]) -> Callable[[int], float]:
        started, ended = (self._torch.cuda.Event(enable_timing=True) for _ in range(2))

        def run(calls: int) -> float:
            started.record()
            for _ in range(calls):
                call()
            ended.record()
            ended.synchronize()
            return float(started.elapsed_time(ended)) / 1e3

        return run


def _imported(lib: Path | None) -> Any:
    """The PyTorch in `lib`, or else the installed one."""
    # An op that MPS lacks must fail, not run on the processor.
    os.environ["PYTORCH_ENABLE_MPS_FALLBACK"] = "0"
    if lib and "torch" not in sys.modules:
        sys.path.insert(0, str(lib.resolve()))
    hint = "Pass the folder that holds the `torch` package as --lib, or leave --lib out."
    if lib and not (lib / "torch/__init__.py").is_file():
        raise AgentError(f"there is no PyTorch in {lib}", hint)
    try:
        torch = importlib.import_module("torch")
    except (ImportError, OSError) as error:
        install = f"Install it: {install_command('torch')}"
        raise AgentError(f"PyTorch cannot be imported: {error}", hint if lib else install) from None
    if lib and not (lib / "torch/__init__.py").samefile(str(torch.__file__)):
        raise AgentError(f"this process already runs {torch.__file__}, not the PyTorch in {lib}")
    return torch


def _card(torch: Any, index: int) -> Slot:
    card = torch.cuda.get_device_properties(index)
    # Builds for ROCm offer AMD's cards under CUDA's name.
    amd = bool(torch.version.hip)
    pci = None
    if hasattr(card, "pci_bus_id"):
        pci = f"{card.pci_domain_id:04x}:{card.pci_bus_id:02x}:{card.pci_device_id:02x}.0"
    return Slot(
        name=f"CUDA{index}",
        index=index,
        kind="gpu",
        model=card.name,
        vendor="amd" if amd else "nvidia",
        arch=card.gcnArchName.partition(":")[0] if amd else f"sm_{card.major}{card.minor}",
        # HIP's UUID is not the one that other backends tell, and many cards have none.
        uuid=None if amd else nvidia_uuid(card.name, str(card.uuid)),
        pci=pci,
    )
