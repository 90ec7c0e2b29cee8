"""The `postops` suite on a GPU. A stage is a launch."""

from dataclasses import replace
from functools import cache

from opwatch_agent.backends import fused
from opwatch_agent.backends.gpu.backend import GpuBackend, Program
from opwatch_agent.backends.model import Kernel
from opwatch_agent.suites import Case
from opwatch_agent.suites.postops.case import described
from opwatch_agent.suites.postops.dtypes import STORAGE


@cache
def kernel_cache(backend: GpuBackend) -> fused.KernelCache[Program]:
    def build(text: str) -> Program:
        return backend.build(backend.text(text))

    return fused.KernelCache(fused.GPU, build, build)


def prepare(backend: GpuBackend, case: Case) -> Kernel:
    case = described(case)
    programs = kernel_cache(backend).programs_for(case)
    written = {stage.output for stage in case.stages}
    buffers = {tensor: backend.allocate(tensor.count, STORAGE[tensor.dtype]) for tensor in written}
    out, restore = buffers[case.output], None
    for tensor in case.inputs:
        buffers[tensor] = out if tensor == case.previous else backend.upload(case.data(tensor))
    if case.previous:
        previous = case.data(case.previous).view(out.dtype)

        def restore(repetition: int) -> None:
            out.write(previous)

    launches = []
    for stage, program in zip(case.stages, programs, strict=True):
        table = fused.make_table(stage, case.modes)
        memory = (buffers[tensor] for tensor in (stage.output, *stage.inputs))
        words = backend.upload(table.words)
        launches.append(backend.launch(program, fused.ENTRY_POINT, table.items, words, *memory))
    kernel = backend.kernel(launches, out, reset=restore, one_call=bool(restore))
    return replace(kernel, extras=kernel_cache(backend).compile_time(case))
