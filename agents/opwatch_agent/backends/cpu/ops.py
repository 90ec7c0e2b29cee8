"""The `ops` suite on the CPU."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from opwatch_agent.backends.cpu import CpuBackend, Step, allocate, filled
from opwatch_agent.backends.model import Kernel
from opwatch_agent.backends.stores import with_faster_stores
from opwatch_agent.suites import Case, ops

_SOURCES = Path(__file__).parent
_KEY_PANEL = 64

Floats = NDArray[np.float32]


def prepare(backend: CpuBackend, case: Case) -> Kernel:
    inputs = [filled(shape) for shape in ops.input_shapes(case)]
    out = allocate(ops.output_shape(case))
    if case.name == "flash_attn":
        return attention(backend, inputs[0], np.tile(ops.mask(), (len(out), 1, 1)), out)
    return memory_bound(backend, case.name, inputs, out)


def memory_bound(backend: CpuBackend, name: str, inputs: list[Floats], out: Floats) -> Kernel:
    left, right = ops.CONCAT_WIDTHS
    library = backend.compile(_SOURCES / "ops.c", f"-DLEFT={left}", f"-DRIGHT={right}")
    width = out.shape[-1]
    if name == "concat":
        return backend.kernel([Step(library, name, *inputs, out, out.size // width)], out)
    sizes = (out.size // width, width) if name == "add_bias" else (out.size,)
    return with_faster_stores(
        lambda streaming: backend.kernel(
            [Step(library, name, *inputs, out, *sizes, streaming)], out
        )
    )


def attention(backend: CpuBackend, qkv: Floats, mask: NDArray[np.float16], out: Floats) -> Kernel:
    batch, tokens, heads, head_size = out.shape
    library = backend.compile(_SOURCES / "attention.c", f"-DHEAD_SIZE={head_size}")
    padded = -(-tokens // _KEY_PANEL) * _KEY_PANEL
    scratch = allocate((backend.threads, 3, padded, head_size))
    # The keys past the last token are multiplied, and then masked: they must be finite.
    scratch.fill(0)
    step = Step(library, "flash_attn", qkv, mask, out, scratch, batch, tokens, heads, padded)
    return backend.kernel([step], out)
