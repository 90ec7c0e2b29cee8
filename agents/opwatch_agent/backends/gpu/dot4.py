"""The `dot4` suite on a GPU."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from opwatch_agent.backends.gpu.backend import KERNELS, CompileError, GpuBackend, Program
from opwatch_agent.backends.model import Kernel, UnsupportedError
from opwatch_agent.suites import Case, dot4

_SOURCE = KERNELS / "dot4.cl"


def prepare(backend: GpuBackend, case: Case) -> Kernel:
    if case.name != "dot4i":
        return _chains(backend, case, backend.compile(_SOURCE))
    # Which of a vendor's chips have the instruction is something that only its compiler knows.
    for name in backend.dot_products():
        with suppress(CompileError):
            program = backend.compile(_SOURCE, DOT_PRODUCT=1, **{f"DOT_PRODUCT_{name}": 1})
            return replace(_chains(backend, case, program), details={"instruction": name})
    raise UnsupportedError(f"{backend.name} offers no byte dot product on this device")


def _chains(backend: GpuBackend, case: Case, program: Program) -> Kernel:
    lanes, steps = case.count("lanes"), np.uint32(case.count("steps"))
    out, seed = backend.allocate(lanes, np.uint32), backend.allocate(1, np.uint32)
    items = math.ceil(lanes / backend.vector_width)
    return backend.kernel(
        [backend.launch(program, case.name, items, out, seed, lanes, steps)],
        out,
        reset=lambda repetition: seed.write(np.array([dot4.seed(repetition)])),
    )
