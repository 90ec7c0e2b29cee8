"""The `dot4` suite on a GPU."""

import math
from contextlib import suppress

import numpy as np

from opwatch_agent.backends.gpu.backend import KERNELS, CompileError, GpuBackend, Program
from opwatch_agent.backends.model import Kernel, UnsupportedError
from opwatch_agent.suites import Case, Facts, dot4

_SOURCE = KERNELS / "dot4.cl"


def prepare(backend: GpuBackend, case: Case) -> Kernel:
    details: Facts = {}
    if case.name == "dot4i":
        details["instruction"], program = _with_dot_product(backend)
    else:
        program = backend.compile(_SOURCE)
    lanes, steps = case.count("lanes"), np.uint32(case.count("steps"))
    out, seed = backend.allocate(lanes, np.uint32), backend.allocate(1, np.uint32)
    items = math.ceil(lanes / backend.vector_width)
    return backend.kernel(
        [backend.launch(program, case.name, items, out, seed, lanes, steps)],
        out,
        reset=lambda repetition: seed.write(np.array([dot4.seed(repetition)])),
        details=details,
    )


def _with_dot_product(backend: GpuBackend) -> tuple[str, Program]:
    # Which of a vendor's chips have the instruction is something that only its compiler knows.
    for name in backend.dot_products():
        with suppress(CompileError):
            return name, backend.compile(_SOURCE, DOT_PRODUCT=1, **{f"DOT_PRODUCT_{name}": 1})
    raise UnsupportedError(f"{backend.name} offers no byte dot product on this device")
