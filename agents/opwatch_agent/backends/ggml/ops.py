"""The `ops` suite as ggml graphs."""

import math

import numpy as np
from numpy.typing import NDArray

from opwatch_agent.backends.ggml.backend import GgmlBackend
from opwatch_agent.backends.ggml.workspace import Tensor, Workspace
from opwatch_agent.backends.model import Kernel
from opwatch_agent.suites import Case, ops

# Older builds need the mask's rows in multiples of this. All get them, to be given the same work.
_MASK_ROWS = 64


def cases(backend: GgmlBackend, case: Case) -> list[Case]:
    # ggml's GPU kernels convert f32 keys and values to f16.
    if case.name == "flash_attn" and backend.slot.kind != "cpu":
        return [case.with_params(precision="f16")]
    return [case]


def prepare(backend: GgmlBackend, case: Case) -> Kernel:
    work = Workspace(backend, case)
    if case.name == "flash_attn":
        return work.kernel(_attention(work, case.count("batch")))
    inputs = [work.generated(shape[::-1]) for shape in ops.input_shapes(case)]
    match case.name:
        case "gelu_erf":
            return work.kernel(work.op("gelu_erf", *inputs))
        case "concat":
            return work.kernel(work.op("concat", *inputs, 0))
        case _:
            return work.kernel(work.op("add", *inputs))


def _attention(work: Workspace, batch: int) -> Tensor:
    width = ops.HEADS * ops.HEAD_SIZE
    qkv = work.generated((3 * width, ops.TOKENS, batch))
    ne = (ops.HEAD_SIZE, ops.TOKENS, ops.HEADS, batch)
    token_bytes = 4 * 3 * width
    nb = (token_bytes, 4 * ops.HEAD_SIZE, token_bytes * ops.TOKENS)
    q, k, v = (work.view(qkv, ne, nb, offset=4 * width * part) for part in range(3))
    mask = work.halves(_padded_mask(batch))
    scale, no_alibi, no_softcap = 1 / math.sqrt(ops.HEAD_SIZE), 0.0, 0.0
    return work.op("flash_attn_ext", q, k, v, mask, scale, no_alibi, no_softcap)


def _padded_mask(batch: int) -> NDArray[np.float16]:
    padded = np.pad(ops.mask(), ((0, -ops.TOKENS % _MASK_ROWS), (0, 0)), constant_values=-np.inf)
    return np.tile(padded, (batch, 1, 1, 1))
