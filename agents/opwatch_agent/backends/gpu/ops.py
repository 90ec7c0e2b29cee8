"""The `ops` suite on a GPU."""

import math
from collections.abc import Sequence

import numpy as np

from opwatch_agent.backends.gpu.backend import KERNELS, Buffer, GpuBackend, Launch, streaming_items
from opwatch_agent.backends.model import Kernel
from opwatch_agent.suites import Case, ops

# attention.cl's work-items form a square of this side.
_SIDE = 8
# Tiles of 40 keys end just past the ends of the frames, at 196, 392 and 588.
_KEYS_EACH = 5
# What tiles of 64 queries take. Those of 32 fit in the 32 KiB that OpenCL guarantees.
_LARGE_TILE_BYTES = 40 * 1024


def prepare(backend: GpuBackend, case: Case) -> Kernel:
    inputs, out = tensors(backend, case)
    if case.name != "flash_attn":
        return backend.kernel([memory_bound(backend, case.name, inputs, out)], out)
    mask = ops.mask()
    masks = backend.allocate(case.count("batch") * mask.size, np.float16)
    for start in range(0, masks.size, mask.size):
        masks.write(mask, start)
    return backend.kernel([attention(backend, inputs[0], masks, out)], out)


def tensors(backend: GpuBackend, case: Case) -> tuple[list[Buffer], Buffer]:
    """The f32 inputs, filled, and the output."""
    inputs = [backend.filled(math.prod(shape)) for shape in ops.input_shapes(case)]
    return inputs, backend.allocate(math.prod(ops.output_shape(case)))


def memory_bound(
    backend: GpuBackend, name: str, inputs: Sequence[Buffer], out: Buffer, **defines: object
) -> Launch:
    left, right = ops.CONCAT_WIDTHS
    sizes = {"HIDDEN": ops.HIDDEN, "LEFT": left, "RIGHT": right}
    program = backend.compile(KERNELS / "ops.cl", **sizes, **defines)
    return backend.launch(program, name, streaming_items(out.size), *inputs, out, out.size // 4)


def attention(backend: GpuBackend, qkv: Buffer, masks: Buffer, out: Buffer) -> Launch:
    queries_each = 8 if backend.local_memory >= _LARGE_TILE_BYTES else 4
    program = backend.compile(
        KERNELS / "attention.cl",
        TOKENS=ops.TOKENS,
        HEADS=ops.HEADS,
        HEAD_SIZE=ops.HEAD_SIZE,
        SCALE=f"{ops.HEAD_SIZE**-0.5}f",
        SIDE=_SIDE,
        QUERIES_EACH=queries_each,
        KEYS_EACH=_KEYS_EACH,
    )
    batch = masks.size // ops.TOKENS**2
    groups, size = batch * ops.HEADS * math.ceil(ops.TOKENS / (_SIDE * queries_each)), _SIDE**2
    return backend.launch(program, "flash_attn", groups * size, qkv, masks, out, group_size=size)
