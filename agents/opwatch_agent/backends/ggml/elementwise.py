"""The `elementwise` suite as ggml graphs. A batch is one graph, and a launch a graph of one op."""

from opwatch_agent.backends.ggml.backend import GgmlBackend
from opwatch_agent.backends.ggml.workspace import Tensor, Workspace
from opwatch_agent.backends.model import Kernel, UnsupportedError
from opwatch_agent.suites import Case, elementwise
from opwatch_agent.suites.elementwise import Operand


def prepare(backend: GgmlBackend, case: Case) -> Kernel:
    case = elementwise.described(case)
    work = Workspace(backend, case)
    first, second = _tensor(work, case.first), _tensor(work, case.second)
    results = [work.op(case.ops[0], first, second)]
    for op in case.ops[1:]:
        previous = results.pop() if case.batched else work.alias(results[0])
        results.append(work.op(f"{op}_inplace", previous, second))
    return work.kernel(*results)


def _tensor(work: Workspace, operand: Operand) -> Tensor:
    if operand == Operand.of(operand.ne, operand.seed):
        return work.generated(operand.ne, operand.seed)
    if operand.nb[0] != 4:
        raise UnsupportedError("a ggml view cannot skip elements within a row")
    return work.view(work.generated([operand.span], operand.seed), operand.ne, operand.nb[1:])
