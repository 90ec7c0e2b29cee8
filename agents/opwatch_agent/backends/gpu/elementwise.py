"""The `elementwise` suite on a GPU."""

from opwatch_agent.backends.gpu.backend import KERNELS, GpuBackend, Program, streaming_items
from opwatch_agent.backends.model import Kernel
from opwatch_agent.suites import Case
from opwatch_agent.suites.elementwise import Dimensions, Operand, described


def prepare(backend: GpuBackend, case: Case) -> Kernel:
    case = described(case)
    first, second = (
        backend.filled(operand.span, operand.seed) for operand in (case.first, case.second)
    )
    out = backend.allocate(case.first.count)
    launches, source, view = [], first, case.first
    for op in case.ops:
        program = compiled(backend, view, case.second)
        launches.append(backend.launch(program, op, streaming_items(out.size), source, second, out))
        source, view = out, Operand.of(view.ne, view.seed)
    return backend.kernel(launches, out, batched=case.batched)


def compiled(backend: GpuBackend, first: Operand, second: Operand) -> Program:
    return backend.compile(
        KERNELS / "elementwise.cl",
        INDEX="u32" if max(first.count, first.span, second.span) < 2**32 else "u64",
        COUNT=first.count,
        SIZES=_braced(*first.ne),
        FIRST=_view(first, first.ne),
        SECOND=_view(second, first.ne),
    )


def _view(operand: Operand, ne: Dimensions) -> str:
    strides = (step // 4 for step in operand.nb)
    return _braced(_reading(operand, ne), _braced(*operand.ne), _braced(*strides))


def _reading(operand: Operand, ne: Dimensions) -> str:
    """The fastest way that elementwise.cl has to read the operand for an output of this shape."""
    if operand == Operand.of(ne, operand.seed):
        return "FLAT"
    if operand.ne[0] == 1 and ne[0] % 4 == 0:
        return "SCALAR"
    whole_rows = operand.nb[0] == 4 and operand.ne[0] % 4 == 0
    return "ALIGNED" if whole_rows and not any(step % 16 for step in operand.nb[1:]) else "GATHER"


def _braced(*values: object) -> str:
    return "{" + ", ".join(map(str, values)) + "}"
