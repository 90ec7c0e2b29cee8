"""The `ops` suite as ggml graphs."""

import math
import os
import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from opwatch_agent.backends.ggml.backend import GgmlBackend
from opwatch_agent.backends.ggml.workspace import MASK_ROWS, Tensor, Workspace
from opwatch_agent.backends.model import Kernel
from opwatch_agent.suites import Case, ops


def cases(backend: GgmlBackend, case: Case) -> list[Case]:
    if case.name != "flash_attn":
        return [case]
    # ggml's GPU kernels convert f32 keys and values to f16.
    if backend.slot.kind != "cpu":
        return [case.with_params(precision="f16")]
    if not backend.attends_to_f32:
        return [replace(case.with_params(precision="f16"), memory=case.memory * 3 // 2)]
    return [case]


def prepare(backend: GgmlBackend, case: Case) -> Kernel:
    work = Workspace(backend, case)
    if case.name == "flash_attn":
        halves = backend.slot.kind == "cpu" and case.params["precision"] == "f16"
        return work.kernel(_attention(work, case.count("batch"), halves))
    inputs = [work.generated(shape[::-1]) for shape in ops.input_shapes(case)]
    match case.name:
        case "gelu_erf":
            return work.kernel(work.op("gelu_erf", *inputs))
        case "concat":
            return work.kernel(work.op("concat", *inputs, 0))
        case _:
            return work.kernel(work.op("add", *inputs))


def _attention(work: Workspace, batch: int, halves: bool) -> Tensor:
    width = ops.HEADS * ops.HEAD_SIZE
    qkv = work.generated((3 * width, ops.TOKENS, batch))
    ne = (ops.HEAD_SIZE, ops.TOKENS, ops.HEADS, batch)
    token_bytes = 4 * 3 * width
    nb = (token_bytes, 4 * ops.HEAD_SIZE, token_bytes * ops.TOKENS)
    q, k, v = (work.view(qkv, ne, nb, offset=4 * width * part) for part in range(3))
    if halves:
        kv = work.generated((3 * width, ops.TOKENS, batch), dtype="float16")
        k, v = (work.view(kv, ne, [n // 2 for n in nb], offset=2 * width * part) for part in (1, 2))
    scale, no_alibi, no_softcap = 1 / math.sqrt(ops.HEAD_SIZE), 0.0, 0.0

    def attend(masks: int) -> Tensor:
        mask = work.array(_padded_mask(masks))
        return work.op("flash_attn_ext", q, k, v, mask, scale, no_alibi, no_softcap)

    # Until July 2025 ggml took one mask for a whole batch. No symbol tells when that ended.
    recent = hasattr(work.c, "ggml_soft_max_add_sinks")
    return attend(batch if recent or not _aborts(lambda: attend(batch)) else 1)


def _aborts(describe: Callable[[], object]) -> bool:
    """Tries describing an op in a copy of this process, since ggml refuses one by aborting."""
    # The copy takes no lock that another thread could hold.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        copy = os.fork()
    if not copy:
        try:
            os.close(2)
            describe()
        finally:
            os._exit(0)
    return os.waitpid(copy, 0)[1] != 0


def _padded_mask(batch: int) -> NDArray[np.float16]:
    padded = np.pad(ops.mask(), ((0, -ops.TOKENS % MASK_ROWS), (0, 0)), constant_values=-np.inf)
    return np.tile(padded, (batch, 1, 1, 1))
