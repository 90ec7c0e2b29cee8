"""The generator of fused `postops` kernels, for C, CUDA and OpenCL.

A kernel's text is a target's preamble (`cpu.h` or `gpu.h`), the headers that all targets share, the
function that `row.c.in` makes of the chain, and the target's entry point (`cpu.c` or `gpu.cl`).
"""

from opwatch_agent.backends.fused.cache import KernelCache
from opwatch_agent.backends.fused.generator import CPU, ENTRY_POINT, GPU, generate
from opwatch_agent.backends.fused.table import Table, make_table

__all__ = ["CPU", "ENTRY_POINT", "GPU", "KernelCache", "Table", "generate", "make_table"]
