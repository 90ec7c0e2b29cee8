"""One OpenCL device: its compiler, its memory, and launches timed by events."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opwatch_agent.backends.gpu.backend import CompileError, GpuBackend, Launch, Program, Run
from opwatch_agent.backends.model import Slot, UnsupportedError
from opwatch_agent.backends.opencl.devices import describe, devices, pyopencl, tick_seconds
from opwatch_agent.suites import Facts, Options

# Of AMD's two, the newer is tried first: on RDNA 3 the older one crashes LLVM 15.
_VENDOR_DOT_PRODUCTS = {"nvidia": ["dp4a"], "amd": ["v_dot4_i32_iu8", "v_dot4_i32_i8"]}
_EXTENSION_DOT_PRODUCTS = {
    "cl_khr_integer_dot_product": "dot_4x8packed_ss_int",
    "cl_arm_integer_dot_product_int8": "arm_dot",
}


class OpenclBackend(GpuBackend):
    name = "opencl"
    prelude = Path(__file__).with_name("prelude.h")

    def __init__(self, slot: Slot, options: Options, lib: Path | None = None) -> None:
        super().__init__(slot, options, lib)
        self._cl = cl = pyopencl()
        self.device = device = devices()[slot.index]
        self._context = cl.Context([device])
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self._queue = cl.CommandQueue(self._context, properties=profiling)
        self.group_size = min(self.group_size, device.max_work_group_size)
        self.local_memory = device.local_mem_size
        self.largest_buffer = device.max_mem_alloc_size
        self.vector_width = device.preferred_vector_width_float
        self.inline_ptx = device.platform.name == "NVIDIA CUDA"
        self._tick_seconds = tick_seconds(device)

    @classmethod
    def slots(cls, lib: Path | None = None) -> list[Slot]:
        return [describe(device, index) for index, device in enumerate(devices())]

    def environment(self) -> Facts:
        platform = self.device.platform
        return {
            "driver": self.device.driver_version.strip(),
            "toolkit": " ".join(platform.version.split()),
            "opencl_platform": platform.name.strip(),
        }

    def free_memory(self) -> int:
        # OpenCL tells only how much there is, not how much is in use.
        total: int = self.device.global_mem_size
        return min(total, super().free_memory()) if self.device.host_unified_memory else total

    def dot_products(self) -> Sequence[str]:
        extensions = self.device.extensions.split()
        own = _VENDOR_DOT_PRODUCTS.get(self.slot.vendor or "", [])
        portable = [name for key, name in _EXTENSION_DOT_PRODUCTS.items() if key in extensions]
        return [*own, *portable] if self.slot.kind == "gpu" else portable

    def build(self, text: str) -> Program:
        # Compilers declare the portable dot product only for OpenCL C 3.0.
        newest = self.device.version.startswith("OpenCL 3")
        options = ["-cl-std=CL3.0" if newest else "-cl-std=CL1.2"]
        try:
            with warnings.catch_warnings(action="ignore", category=self._cl.CompilerWarning):
                return self._cl.Program(self._context, text).build(options, cache_dir=False)
        except self._cl.Error as error:
            raise CompileError(f"the OpenCL compiler failed: {str(error)[:2000]}") from None

    def reserve(self, nbytes: int) -> Any:
        return self._cl.Buffer(self._context, self._cl.mem_flags.READ_WRITE, nbytes)

    def set_bytes(self, memory: Any, byte: int, nbytes: int) -> None:
        self._cl.enqueue_fill_buffer(self._queue, memory, np.uint8(byte), 0, nbytes).wait()

    def to_host(self, array: NDArray[Any], memory: Any, offset: int) -> None:
        self._cl.enqueue_copy(self._queue, array, memory, src_offset=offset)

    def to_device(self, array: NDArray[Any], memory: Any, offset: int) -> None:
        self._cl.enqueue_copy(self._queue, memory, array, dst_offset=offset)

    def runner(self, launches: Sequence[Launch], batched: bool = False) -> Run:
        cl, queue = self._cl, self._queue
        # A kernel does not keep its arguments alive, so each stays paired with its launch.
        bound = [(self._bind(launch), launch) for launch in launches]
        one_by_one = len(launches) > 1 and not batched

        def run(calls: int) -> float:
            # The queue is held until it is full, so that the device never waits for Python.
            gate = cl.UserEvent(self._context)
            wait_for, events = None if one_by_one else [gate], []
            try:
                for kernel, launch in bound * calls:
                    sizes = (launch.groups * launch.group_size,), (launch.group_size,)
                    events.append(cl.enqueue_nd_range_kernel(queue, kernel, *sizes, None, wait_for))
                    wait_for = None
                    if one_by_one:
                        queue.flush()
            finally:
                gate.set_status(cl.command_execution_status.COMPLETE)
            queue.finish()
            return float(events[-1].profile.end - events[0].profile.start) * self._tick_seconds

        return run

    def _bind(self, launch: Launch) -> Any:
        kernel = self._cl.Kernel(launch.program, launch.name)
        query = self._cl.kernel_work_group_info.WORK_GROUP_SIZE
        if (most := kernel.get_work_group_info(query, self.device)) < launch.group_size:
            raise UnsupportedError(
                f"{launch.name} needs groups of {launch.group_size} work-items, "
                f"and the device allows it {most}"
            )
        kernel.set_args(*launch.values)
        return kernel
