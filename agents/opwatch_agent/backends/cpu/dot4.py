"""The `dot4` suite on the CPU."""

from pathlib import Path

import numpy as np

from opwatch_agent.backends.cpu import CpuBackend, Step, allocate
from opwatch_agent.backends.model import Kernel, UnsupportedError
from opwatch_agent.suites import Case, Facts, dot4


def prepare(backend: CpuBackend, case: Case) -> Kernel:
    library = backend.compile(Path(__file__).with_suffix(".c"))
    details: Facts = {}
    if case.name == "dot4i":
        details["instruction"] = backend.ask(library, "instruction")
        if not details["instruction"]:
            raise UnsupportedError("this processor has no byte dot product (VNNI or sdot)")
    out, seed = allocate(case.count("lanes"), np.uint32), allocate(1, np.uint32)
    return backend.kernel(
        [Step(library, case.name, out, seed, out.size, case.count("steps"))],
        out,
        reset=lambda repetition: seed.fill(dot4.seed(repetition)),
        details=details,
    )
