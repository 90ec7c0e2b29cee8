"""The `elementwise` suite in PyTorch. A batch is waited for once, and separate launches each."""

import torch

from opwatch_agent.backends.model import Kernel
from opwatch_agent.backends.torch.backend import TensorOutput, TorchBackend
from opwatch_agent.suites import Case, elementwise
from opwatch_agent.suites.elementwise import Dimensions, Operand


def prepare(backend: TorchBackend, case: Case) -> Kernel:
    case = elementwise.described(case)
    first, second = (
        _view(backend, operand, case.second.ne) for operand in (case.first, case.second)
    )
    out = backend.empty(first.shape)
    head, *rest = (getattr(torch, op) for op in case.ops)

    def call() -> None:
        head(first, second, out=out)
        for op in rest:
            if not case.batched:
                backend.synchronise()
            op(out, second, out=out)

    return backend.kernel(call, TensorOutput(out))


def _view(backend: TorchBackend, operand: Operand, period: Dimensions) -> torch.Tensor:
    """PyTorch broadcasts only a size of 1, so each dimension becomes two: repeats and period."""
    shape, strides = [], []
    for size, step, part in zip(operand.ne, operand.nb, period, strict=True):
        shape += [part, size // part]
        strides += [step // 4, step // 4 * part]
    return backend.generated([operand.span], operand.seed).as_strided(shape[::-1], strides[::-1])
