"""The `ops` suite in PyTorch."""

from dataclasses import replace

import numpy as np
import torch

from opwatch_agent.backends.model import Kernel
from opwatch_agent.backends.torch.backend import TensorOutput, TorchBackend
from opwatch_agent.suites import Case, ops

# On a card, PyTorch copies a mask in every call unless its rows start at multiples of this.
_MASK_ALIGNMENT = 16


def cases(backend: TorchBackend, case: Case) -> list[Case]:
    if case.name != "flash_attn":
        return [case]
    # PyTorch takes the mask in the queries' type, which is twice as wide.
    return [replace(case, memory=case.memory + 2 * case.count("batch") * ops.TOKENS**2)]


def prepare(backend: TorchBackend, case: Case) -> Kernel:
    inputs = [backend.generated(shape) for shape in ops.input_shapes(case)]
    if case.name == "flash_attn":
        return _attention(backend, inputs[0])
    out = backend.empty(ops.output_shape(case))
    match case.name:
        case "gelu_erf":
            gelu = torch.ops.aten.gelu.out
            return backend.kernel(lambda: gelu(*inputs, out=out), TensorOutput(out))
        case "concat":
            return backend.kernel(lambda: torch.cat(inputs, -1, out=out), TensorOutput(out))
        case _:
            return backend.kernel(lambda: torch.add(*inputs, out=out), TensorOutput(out))


def _attention(backend: TorchBackend, qkv: torch.Tensor) -> Kernel:
    q, k, v = qkv.permute(2, 0, 3, 1, 4)
    padded = torch.from_numpy(np.pad(ops.mask(), ((0, 0), (0, -ops.TOKENS % _MASK_ALIGNMENT))))
    mask = padded.to(backend.device, qkv.dtype).repeat(len(qkv), 1, 1, 1)[..., : ops.TOKENS]
    output = TensorOutput(backend.empty(qkv[:, :, 0].shape))

    def call() -> None:
        # Freed first, so that the allocator can hand the same memory out again.
        del output.tensor
        by_head = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)
        # The fused kernels already lay their output out by token, and then nothing is copied.
        output.tensor = by_head.transpose(1, 2).contiguous()

    return backend.kernel(call, output)
