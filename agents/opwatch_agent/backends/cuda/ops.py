"""The `ops` suite on CUDA, which also measures two of its operators as chains of launches."""

from opwatch_agent.backends.cuda.backend import CudaBackend
from opwatch_agent.backends.gpu import ops as shared
from opwatch_agent.backends.model import Kernel
from opwatch_agent.suites import Case

CHAINED = ("add_bias", "gelu_erf")
CHAIN_LENGTH = 8
_FIRST_WITH_PDL = 90


def cases(backend: CudaBackend, case: Case) -> list[Case]:
    if case.name not in CHAINED:
        return [case]
    modes = ["stream", "graph", *(["pdl"] if backend.capability >= _FIRST_WITH_PDL else [])]
    return [case, *(case.with_params(launch=mode) for mode in modes)]


def prepare(backend: CudaBackend, case: Case) -> Kernel:
    """Each launch of a chain overwrites the last one's output. A sample is the time of one."""
    mode = case.params.get("launch")
    if mode is None:
        return shared.prepare(backend, case)
    inputs, out = shared.tensors(backend, case)
    if mode == "pdl":
        launch = shared.memory_bound(backend, case.name, inputs, out, DEPENDENT_LAUNCH=1)
        run = backend.dependent_runner(launch, CHAIN_LENGTH)
    else:
        launch = shared.memory_bound(backend, case.name, inputs, out)
        run = backend.runner([launch] * CHAIN_LENGTH, batched=mode == "graph")
    return Kernel(
        run=lambda calls: run(calls) / CHAIN_LENGTH,
        output=out,
        details={"chain_length": CHAIN_LENGTH},
    )
