"""One CUDA device: its modules, its memory, and launches timed by events."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opwatch_agent.backends.cuda import toolkit
from opwatch_agent.backends.gpu.backend import Buffer, GpuBackend, Launch, Run
from opwatch_agent.backends.model import Slot, UnsupportedError
from opwatch_agent.errors import AgentError
from opwatch_agent.host.processor import nvidia_uuid
from opwatch_agent.suites import Facts, Options

_DELAY = Path(__file__).with_name("delay.cu")
# Generous for one launch from Python. The driver queues about a thousand, and then blocks.
_SUBMIT_NANOSECONDS = 25_000
_LONGEST_DELAY = 1000 * _SUBMIT_NANOSECONDS

Submit = Callable[[], object]


@dataclass(frozen=True)
class Module:
    cubin: bytes
    loaded: Any


class CudaBackend(GpuBackend):
    name = "cuda"
    prelude = Path(__file__).with_name("prelude.cuh")
    inline_ptx = True

    def __init__(self, slot: Slot, options: Options, lib: Path | None = None) -> None:
        super().__init__(slot, options, lib)
        self._cuda = toolkit.cupy_cuda()
        self._device = self._cuda.Device(slot.index)
        self._device.use()
        # A blocking stream, which keeps in order with the copies on the default one.
        self._stream = self._cuda.Stream(non_blocking=False)
        self.capability = int(self._device.compute_capability)
        self._delay = self.compile(_DELAY).loaded.get_function("delay")

    @classmethod
    def slots(cls, lib: Path | None = None) -> list[Slot]:
        runtime = toolkit.cupy_cuda().runtime
        try:
            count = runtime.getDeviceCount()
        except runtime.CUDARuntimeError as error:
            raise _no_devices(error, runtime.driverGetVersion()) from None
        supported = toolkit.architectures()
        cards = [_describe(runtime, index) for index in range(count)]
        usable = [card for card in cards if card.arch in supported]
        if cards and not usable:
            raise AgentError(
                f"{cards[0].model} is {cards[0].arch}, and NVRTC {toolkit.nvrtc_version()} "
                f"compiles only for {', '.join(supported)}",
                "The `cuda12` extra serves sm_50 to sm_121, and the `cuda` extra sm_75 and later. "
                "Install the one for this card, in place of the other.",
            )
        return usable

    def environment(self) -> Facts:
        return {
            "toolkit": toolkit.nvrtc_version(),
            "cuda_driver": _release(self._cuda.runtime.driverGetVersion()),
        }

    def free_memory(self) -> int:
        if self._cuda.runtime.getDeviceProperties(self.slot.index)["integrated"]:
            # CUDA would count the host's page cache as taken.
            return super().free_memory()
        return int(self._device.mem_info[0])

    def dot_products(self) -> Sequence[str]:
        return ["dp4a"]

    def build(self, text: str) -> Module:
        return self.load(toolkit.compile_for(f"sm_{self.capability}", text).cubin)

    def load(self, cubin: bytes) -> Module:
        loaded = self._cuda.Module()
        loaded.load(cubin)
        return Module(cubin, loaded)

    def reserve(self, nbytes: int) -> Any:
        # Not from CuPy's pool, where one case's memory would not count as free for the next.
        return self._cuda.MemoryPointer(self._cuda.Memory(nbytes), 0)

    def set_bytes(self, memory: Any, byte: int, nbytes: int) -> None:
        memory.memset(byte, nbytes)

    def to_host(self, array: NDArray[Any], memory: Any, offset: int) -> None:
        (memory + offset).copy_to_host(array.ctypes.data, array.nbytes)

    def to_device(self, array: NDArray[Any], memory: Any, offset: int) -> None:
        (memory + offset).copy_from_host(array.ctypes.data, array.nbytes)

    def runner(self, launches: Sequence[Launch], batched: bool = False) -> Run:
        submits = [self._bind(launch) for launch in launches]
        if not batched:
            return self._timed(launches, submits)
        self._stream.begin_capture()
        try:
            for submit in submits:
                submit()
        finally:
            graph = self._stream.end_capture()
        return self._timed(launches, [partial(graph.launch, self._stream)])

    def dependent_runner(self, launch: Launch, length: int) -> Run:
        """Times a chain of programmatic dependent launches, which CuPy cannot make."""
        try:
            from cuda import core
        except ImportError as error:
            raise UnsupportedError(f"needs cuda.core ({error}). {toolkit.install_hint()}") from None
        core.Device(self.slot.index).set_current()
        stream = core.Stream.from_handle(self._stream.ptr)
        kernel = core.ObjectCode.from_cubin(launch.program.cubin).get_kernel(launch.name)
        config = core.LaunchConfig(
            grid=launch.groups, block=launch.group_size, programmatic_stream_serialization=True
        )
        values = [arg.memory.ptr if isinstance(arg, Buffer) else arg for arg in launch.arguments]
        submit = partial(core.launch, stream, config, kernel, *values)
        return self._timed([launch] * length, [submit] * length)

    def _bind(self, launch: Launch) -> Submit:
        function = launch.program.loaded.get_function(launch.name)
        sizes = (launch.groups,), (launch.group_size,)
        return partial(function, *sizes, launch.values, stream=self._stream)

    def _timed(self, launches: Sequence[Launch], submits: Sequence[Submit]) -> Run:
        start, end = self._cuda.Event(), self._cuda.Event()

        # A graph, like cuda.core, knows only addresses: holding `launches` keeps the memory alive.
        def run(calls: int) -> float:
            # The device is kept busy while the stream fills, so that it never waits for Python.
            wait = (calls * len(launches) + 2) * _SUBMIT_NANOSECONDS
            self._delay((1,), (1,), (np.int64(min(wait, _LONGEST_DELAY)),), stream=self._stream)
            start.record(self._stream)
            for _ in range(calls):
                for submit in submits:
                    submit()
            end.record(self._stream)
            end.synchronize()
            return float(self._cuda.get_elapsed_time(start, end)) / 1e3

        return run


def _describe(runtime: Any, index: int) -> Slot:
    properties = runtime.getDeviceProperties(index)
    # CuPy reads the UUID as a C string: it runs on past the end, or stops short at a zero byte.
    raw, model = properties["uuid"][:16], properties["name"].decode()
    return Slot(
        name=f"CUDA{index}",
        index=index,
        kind="gpu",
        model=model,
        vendor="nvidia",
        arch=f"sm_{properties['major']}{properties['minor']}",
        uuid=nvidia_uuid(model, str(uuid.UUID(bytes=raw))) if len(raw) == 16 else None,
        pci="{pciDomainID:04x}:{pciBusID:02x}:{pciDeviceID:02x}.0".format_map(properties),
    )


def _no_devices(error: Exception, driver: int) -> AgentError:
    if not driver:
        return AgentError("there is no NVIDIA driver", "Install one that supports CUDA 12 or 13.")
    return AgentError(
        f"CUDA offers no device: {error}",
        f"The driver supports CUDA {_release(driver)}. Check that it is as new as CuPy's, "
        "that nvidia-smi lists the card, and that CUDA_VISIBLE_DEVICES does not hide it. "
        "A driver for CUDA 12, such as a Jetson's, needs the `cuda12` extra in place of `cuda`.",
    )


def _release(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"
