"""The `postops` suite on the CPU. A stage is a step of the team, which ends at a barrier."""

import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from opwatch_agent.backends import fused
from opwatch_agent.backends.cpu import CpuBackend, Step, allocate
from opwatch_agent.backends.model import Kernel
from opwatch_agent.backends.stores import with_faster_stores
from opwatch_agent.suites import Case
from opwatch_agent.suites.postops.case import described
from opwatch_agent.suites.postops.dtypes import STORAGE
from opwatch_agent.suites.postops.stages import Stage

# The text is already in vectors, and the vectoriser only slows its index arithmetic.
_FLAGS = ("-O2", "-fno-tree-vectorize", "-fno-strict-aliasing")
_LINE_BYTES = 64


@cache
def kernel_cache(backend: CpuBackend) -> fused.KernelCache[Path]:
    def build_afresh(text: str) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            backend.toolchain.compile(text, Path(scratch, "kernel.so"), _FLAGS)

    return fused.KernelCache(fused.CPU, lambda text: backend.compile(text, *_FLAGS), build_afresh)


def prepare(backend: CpuBackend, case: Case) -> Kernel:
    case = described(case)
    libraries = kernel_cache(backend).programs_for(case)
    tensors = {*case.inputs, *(stage.output for stage in case.stages)}
    arrays = {tensor: allocate(tensor.count, STORAGE[tensor.dtype]) for tensor in tensors}
    for tensor in case.inputs:
        arrays[tensor][:] = case.data(tensor)
    out, restore = arrays[case.output], None
    if case.previous:
        previous, arrays[case.previous] = arrays[case.previous].view(out.dtype), out

        def restore(repetition: int) -> None:
            np.copyto(out, previous)

    def kernel(streaming: bool) -> Kernel:
        steps = []
        for stage, library in zip(case.stages, libraries, strict=True):
            table = fused.make_table(stage, case.modes, streaming and can_stream(stage))
            memory = (arrays[tensor] for tensor in (stage.output, *stage.inputs))
            steps.append(Step(library, fused.ENTRY_POINT, table.words, *memory))
        return backend.kernel(steps, out, reset=restore, one_call=bool(restore))

    def can_stream(stage: Stage) -> bool:
        """Whether it writes whole lines, which it has not just read."""
        written, width = arrays[stage.output], fused.make_table(stage, case.modes).width
        in_place = any(arrays[tensor] is written for tensor in stage.inputs)
        return not in_place and written.itemsize == 4 and 4 * width % _LINE_BYTES == 0

    chosen = with_faster_stores(kernel) if any(map(can_stream, case.stages)) else kernel(False)
    return replace(chosen, extras=kernel_cache(backend).compile_time(case))
