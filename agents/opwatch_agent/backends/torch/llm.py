"""The `llm` suite in PyTorch, which has f16 weights but none of ggml's quantised types."""

import itertools
from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional

from opwatch_agent.backends.model import Kernel, UnsupportedError
from opwatch_agent.backends.torch.backend import TensorOutput, TorchBackend
from opwatch_agent.suites import Case, llm
from opwatch_agent.suites.llm import Layer

Compute = Callable[[], torch.Tensor]


def prepare(backend: TorchBackend, case: Case) -> Kernel:
    case = llm.described(case)
    if (kind := case.params.get("type", "f16")) != "f16":
        raise UnsupportedError(f"PyTorch has no type {kind}")
    inputs = [torch.from_numpy(array).to(backend.device) for array in llm.inputs(case)]
    compute = _COMPUTES[case.name](case, *inputs)
    output = TensorOutput(compute())

    def call() -> None:
        # Freed first, so that the allocator can hand the same memory out again.
        del output.tensor
        output.tensor = compute()

    kernel = backend.kernel(call, output)
    kernel.details["copies"] = case.copies
    return kernel


def _mul_mat(case: Layer, x: torch.Tensor) -> Compute:
    stored = torch.from_numpy(llm.weights(case).view(np.float16))
    copies = itertools.cycle([stored.to(x.device, copy=True) for _ in range(case.copies)])
    halves = x.half()
    return lambda: functional.linear(halves, next(copies))


def _attention(case: Layer, queries: torch.Tensor, *cache: torch.Tensor) -> Compute:
    q = queries.half()[None, :, None]
    copies = itertools.cycle(
        [[part.clone().transpose(0, 1)[None] for part in cache] for _ in range(case.copies)]
    )
    attend = functional.scaled_dot_product_attention
    return lambda: attend(q, *next(copies), enable_gqa=True).contiguous()


def _rope(case: Layer, x: torch.Tensor, positions: torch.Tensor) -> Compute:
    """As Llama's own code does it: complex pairs, times a table that is made once."""
    exponents = torch.arange(0, llm.HEAD_SIZE, 2, device=x.device) / llm.HEAD_SIZE
    angles = positions[:, None, None] * llm.ROPE_BASE**-exponents
    turns = torch.polar(torch.ones_like(angles), angles)
    pairs = torch.view_as_complex(x.view(len(x), llm.HEADS, -1, 2))
    return lambda: torch.view_as_real(pairs * turns)


_COMPUTES: dict[str, Callable[..., Compute]] = {
    "mul_mat": _mul_mat,
    "flash_attn": _attention,
    "rope": _rope,
    "rms_norm": lambda case, x: lambda: functional.rms_norm(x, [llm.WIDTH], eps=llm.NORM_EPSILON),
    "soft_max": lambda case, x: lambda: torch.softmax(x, -1),
    "swiglu": lambda case, gate, up: lambda: functional.silu(gate).mul_(up),
}
