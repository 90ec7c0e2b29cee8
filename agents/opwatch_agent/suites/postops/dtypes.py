"""The data types of tensors, and how NumPy holds each."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# NumPy has no bf16, so its bits are held in integers.
STORAGE: dict[str, np.dtype[Any]] = {
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(np.uint16),
    "s32": np.dtype(np.int32),
    "s8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
}
# Where integers saturate. The top of s32 is the last f32 below 2^31.
RANGES = {"s32": (-(2**31), 2**31 - 128), "s8": (-128, 127), "u8": (0, 255)}


def parse_dtype(text: str) -> str:
    if (name := text.strip().lower()) not in STORAGE:
        raise ValueError(f"{text!r} is not a data type: choose from {', '.join(STORAGE)}")
    return name


def encode(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    """Values as a tensor stores them: rounded half to even, and saturated if they are integers."""
    if dtype in RANGES:
        values = np.clip(np.rint(values), *RANGES[dtype])
    elif dtype == "bf16":
        fraction, exponent = np.frexp(values)
        rounded = np.ldexp(np.rint(fraction * 256), exponent - 8).astype(np.float32)
        values = rounded.view(np.uint32) >> 16
    return values.astype(STORAGE[dtype], copy=False)


def decode(stored: NDArray[Any], dtype: str) -> NDArray[np.float64]:
    if dtype == "bf16":
        stored = (stored.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float64)
