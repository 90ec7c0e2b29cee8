"""The `elementwise` suite on the CPU. A launch is a step of the team, which ends at a barrier."""

from pathlib import Path

import numpy as np

from opwatch_agent.backends.cpu import CpuBackend, Step, allocate, filled
from opwatch_agent.backends.model import Kernel
from opwatch_agent.backends.stores import with_faster_stores
from opwatch_agent.suites import Case, elementwise
from opwatch_agent.suites.elementwise import Elementwise, Floats, Operand

# In the order of the kernel's enum.
_OPS = ("add", "sub", "mul")


def prepare(backend: CpuBackend, case: Case) -> Kernel:
    case = elementwise.described(case)
    first, second = (filled(operand.span, operand.seed) for operand in (case.first, case.second))
    out = allocate(case.first.count)
    return with_faster_stores(
        lambda streaming: backend.kernel(steps(backend, case, first, second, out, streaming), out)
    )


def steps(
    backend: CpuBackend,
    case: Elementwise,
    first: Floats,
    second: Floats,
    out: Floats,
    streaming: bool,
) -> list[Step]:
    library = backend.compile(Path(__file__).with_suffix(".c"))

    def launch(ops: tuple[str, ...], source: Floats, view: Operand) -> Step:
        codes = np.array([_OPS.index(op) for op in ops], np.int64)
        x, y = view.ne + view.nb, case.second.ne + case.second.nb
        return Step(library, "run_ops", source, *x, second, *y, out, codes, len(ops), streaming)

    if case.batched:
        return [launch(case.ops, first, case.first)]
    in_place = Operand.of(case.first.ne, case.first.seed)
    return [
        launch(case.ops[:1], first, case.first),
        *(launch((op,), out, in_place) for op in case.ops[1:]),
    ]
