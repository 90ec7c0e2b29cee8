"""The `gdn` suite on a GPU."""

from opwatch_agent.backends.gpu.backend import KERNELS, GpuBackend
from opwatch_agent.backends.model import Kernel
from opwatch_agent.suites import Case, gdn

# Small groups spread the little work that there is over every multiprocessor.
_ITEMS = 64
_ELEMENTS_EACH = 8


def prepare(backend: GpuBackend, case: Case) -> Kernel:
    return delta_rule(backend, gdn.inputs(case.count("tokens")))


def delta_rule(backend: GpuBackend, given: gdn.Inputs) -> Kernel:
    tokens, heads, size = given.q.shape
    program = backend.compile(KERNELS / "gdn.cl", HEADS=heads, HEAD_SIZE=size, ITEMS=_ITEMS)
    out = backend.allocate(given.q.size)
    arguments = (*map(backend.upload, given), out, tokens)
    items = heads * size * size // _ELEMENTS_EACH
    launch = backend.launch(program, "gdn", items, *arguments, group_size=_ITEMS)
    return backend.kernel([launch], out)
