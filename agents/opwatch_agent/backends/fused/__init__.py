"""The generator of fused `postops` kernels, for C, CUDA and OpenCL.

A kernel's text is a target's preamble (`cpu.h` or `gpu.h`), the headers that all targets share, the
function that `row.c.in` makes of the chain, and the target's entry point (`cpu.c` or `gpu.cl`).
It is written from a `Signature`, which has no sizes, and `table.py` tells it the rest at run time.

`functions.h` holds what each entry computes. A new function also goes in the suite's `chain.py` and
`reference.py`, and in `torch/postops.py`.
"""

from opwatch_agent.backends.fused.cache import KernelCache
from opwatch_agent.backends.fused.generator import CPU, ENTRY_POINT, GPU, generate
from opwatch_agent.backends.fused.table import Table, make_table

__all__ = ["CPU", "ENTRY_POINT", "GPU", "KernelCache", "Table", "generate", "make_table"]
