"""The `peak` suite on a GPU."""

import math

import numpy as np

from opwatch_agent.backends.gpu.backend import KERNELS, GpuBackend, streaming_items
from opwatch_agent.backends.model import Kernel
from opwatch_agent.backends.stores import with_faster_stores
from opwatch_agent.suites import Case, peak

# Enough independent multiply-adds to hide the latency of one.
_CHAINS = 8


def cases(backend: GpuBackend, case: Case) -> list[Case]:
    while case.smaller and case.count("mib") * peak.MIB > backend.largest_buffer:
        case = case.smaller
    return [case]


def prepare(backend: GpuBackend, case: Case) -> Kernel:
    program = backend.compile(KERNELS / "peak.cl", CHAINS=_CHAINS, START_PERIOD=peak.START_PERIOD)
    if case.name == "fma":
        out = backend.allocate(case.count("lanes"))
        items = math.ceil(out.size / (_CHAINS * backend.vector_width))
        arguments = (out, out.size, np.uint32(case.count("steps")), 1.0, 1.0)
        return backend.kernel([backend.launch(program, "multiply_add", items, *arguments)], out)
    size = case.count("mib") * peak.MIB // 4
    source, out = backend.filled(size), backend.allocate(size)

    def copy(streaming: bool) -> Kernel:
        name = "copy_streaming" if streaming else "copy_ordinary"
        launch = backend.launch(program, name, streaming_items(size), source, out, size // 4)
        return backend.kernel([launch], out)

    return with_faster_stores(copy)
