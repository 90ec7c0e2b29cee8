"""Buffers for kernels, aligned for whole-line vector stores."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from opwatch_agent.suites import generator

_ALIGNMENT = 4096


def allocate(shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """An uninitialised array. NumPy asks the system for huge pages behind a large one."""
    size = (shape if isinstance(shape, int) else math.prod(shape)) * np.dtype(dtype).itemsize
    block = np.empty(size + _ALIGNMENT, np.uint8)
    start = -block.ctypes.data % _ALIGNMENT
    return block[start : start + size].view(dtype).reshape(shape)


def filled(shape: int | tuple[int, ...], seed: int = generator.SEED) -> NDArray[np.float32]:
    return generator.fill(allocate(shape), seed)
