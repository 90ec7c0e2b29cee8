"""The linear congruential generator that fills inputs, with jumping ahead."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

SEED = 12345
MULTIPLIER = 1664525
INCREMENT = 1013904223
_WORD = 2**32
# Small enough that the passes over one block stay in cache.
_BLOCK = 1 << 15


def jump(steps: int) -> tuple[int, int]:
    """The a and c for which `steps` steps take a state s to a s + c."""
    power = pow(MULTIPLIER, steps, _WORD * (MULTIPLIER - 1))
    return power % _WORD, (power - 1) // (MULTIPLIER - 1) * INCREMENT % _WORD


def at(indices: ArrayLike, seed: int = SEED) -> NDArray[np.float32]:
    """The elements at any flat indices of a tensor filled from `seed`."""
    steps = np.asarray(indices, np.uint64) + np.uint64(1)
    states = np.full(steps.shape, seed, np.uint32)
    for bit in range(int(steps.max(initial=0)).bit_length()):
        a, c = jump(1 << bit)
        states = np.where(steps & np.uint64(1 << bit), states * np.uint32(a) + np.uint32(c), states)
    return _elements(states)


def fill(out: NDArray[np.float32], seed: int = SEED, start: int = 0) -> NDArray[np.float32]:
    """Fill a contiguous array with the elements from index `start` on, and return it."""
    if not out.flags.c_contiguous:
        raise ValueError("only a contiguous array can be filled")
    flat = out.reshape(-1)
    a, c = jump(start + 1)
    states = np.array([(a * seed + c) % _WORD], np.uint32)
    while states.size < min(flat.size, _BLOCK):
        a, c = jump(states.size)
        states = np.concatenate([states, states * np.uint32(a) + np.uint32(c)])
    a, c = jump(states.size)
    for first in range(0, flat.size, states.size):
        block = flat[first : first + states.size]
        block[:] = _elements(states[: block.size])
        states *= np.uint32(a)
        states += np.uint32(c)
    return out


def values(count: int, seed: int = SEED, start: int = 0) -> NDArray[np.float32]:
    return fill(np.empty(count, np.float32), seed, start)


def _elements(states: NDArray[np.uint32]) -> NDArray[np.float32]:
    # Every step is exact in f32, and converting from signed integers is the faster way.
    elements: NDArray[np.float32] = (states >> np.uint32(8)).view(np.int32).astype(np.float32)
    elements *= np.float32(2**-24)
    elements -= np.float32(0.5)
    return elements
