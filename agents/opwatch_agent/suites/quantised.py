"""Weights in ggml's types, activations to multiply them with, and how exact the product must be."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opwatch_agent.suites import generator


@dataclass(frozen=True)
class BlockType:
    number: int
    """In ggml's enumeration, and in GGUF files."""
    elements: int
    size: int
    """A block's bytes."""
    scales: dict[int, float]
    """By offset in a block, the f16 scales that give random bits a deviation of about 0.25."""


TYPES = {
    "f16": BlockType(1, 1, 2, {}),
    "q8_0": BlockType(8, 32, 34, {0: 3.4e-3}),
    "q4_0": BlockType(2, 32, 18, {0: 5.4e-2}),
    "q4_K": BlockType(12, 256, 144, {0: 1e-3, 2: 7.5e-3}),
    "q6_K": BlockType(14, 256, 210, {208: 1.8e-4}),
}
# ggml rounds each block of activations to whole steps, with its largest at 127 of them.
_STEPS, _BLOCK = 127, 32
_STEP = 2**-8
_DEVIATIONS = 6
# For the backends that add up in f16.
_RELATIVE_TOLERANCE = 2**-7


def row_bytes(kind: str, columns: int) -> int:
    return columns // TYPES[kind].elements * TYPES[kind].size


def weights(kind: str, rows: int, columns: int) -> NDArray[np.uint8]:
    """Random blocks, made without any quantiser, so that every build is given the same bytes."""
    if kind == "f16":
        return generator.values(rows * columns).astype(np.float16).view(np.uint8).reshape(rows, -1)
    layout, random = TYPES[kind], np.random.default_rng(generator.SEED)
    count = rows * columns // layout.elements
    blocks = np.frombuffer(random.bytes(count * layout.size), np.uint8).reshape(count, -1).copy()
    if kind == "q8_0":
        # No quantiser writes -128, and some kernels count on that.
        blocks[blocks == 0x80] = 0
    sizes = random.uniform(0.5, 1.5, (count, 1))
    for offset, scale in layout.scales.items():
        blocks[:, offset : offset + 2] = (scale * sizes).astype(np.float16).view(np.uint8)
    return blocks.reshape(rows, -1)


def dequantised(kind: str, rows: NDArray[np.uint8]) -> NDArray[np.float64]:
    """By the gguf package, which shares no code with ggml's kernels."""
    import gguf

    values = gguf.quants.dequantize(rows, gguf.GGMLQuantizationType(TYPES[kind].number))
    return np.asarray(values, np.float64)


def activations(tokens: int, columns: int) -> NDArray[np.float32]:
    """Values that ggml's rounding leaves alone, so that the tolerance need cover it only once.

    Some kernels mix rounded activations with the sum of the unrounded ones, which would double it.
    """
    steps = np.rint(generator.values(tokens * columns, seed=1) * (2 * _STEPS)).reshape(-1, _BLOCK)
    blocks = np.arange(len(steps))
    steps[blocks, blocks % _BLOCK] = np.where(blocks % 3, _STEPS, -_STEPS)
    return (steps * _STEP).astype(np.float32).reshape(tokens, columns)


def tolerance(exact: NDArray[np.float64], expected: NDArray[np.float64]) -> NDArray[Any]:
    """Six deviations of the error that rounding each activation to a step adds to a row's sum."""
    rounding = _STEP / math.sqrt(12) * np.linalg.norm(exact, axis=1)
    allowed: NDArray[Any] = _DEVIATIONS * rounding + _RELATIVE_TOLERANCE * abs(expected)
    return allowed
