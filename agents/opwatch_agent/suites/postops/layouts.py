"""Layouts such as `nhwc` and `nChw16c`, and where they put a tensor's elements.

A dimension is named by its letter. Every tensor is widened to N, C, D, H, W: the dimensions that
its layout lacks have size 1, so W is the last spatial dimension whatever the rank.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from opwatch_agent.suites.postops.dtypes import STORAGE

AXES = "ncdhw"
DIMENSIONS = {2: "nc", 3: "ncw", 4: "nchw", 5: "ncdhw"}
MOST_BLOCKS = 4
LARGEST_BLOCK = 256

Indices = NDArray[np.int64]
Coordinates = Mapping[str, Indices]


class Block(NamedTuple):
    size: int
    axis: str

    def __str__(self) -> str:
        return f"{self.size}{self.axis}"


class Digit(NamedTuple):
    """One place of an element's offset, which counts `size` steps of `weight` along an axis."""

    axis: str
    size: int
    weight: int


@dataclass(frozen=True)
class Layout:
    order: str
    """The dimensions in memory, outermost first. The blocks lie inside them, in the same order."""
    blocks: tuple[Block, ...] = ()

    @property
    def dimensions(self) -> str:
        return DIMENSIONS[len(self.order)]

    def __str__(self) -> str:
        blocked = {block.axis for block in self.blocks}
        outer = (axis.upper() if axis in blocked else axis for axis in self.order)
        return "".join([*outer, *map(str, self.blocks)])


def parse_blocks(text: str) -> tuple[Block, ...]:
    return tuple(Block(int(size), axis) for size, axis in re.findall(r"([0-9]+)([a-z])", text))


def parse_layout(text: str, rank: int = 4) -> Layout:
    """Reads `nChw16c`, or oneDNN's `aBcd16b` and `aBx16b`, whose x fills the tag up to `rank`."""
    tag = text.strip()
    parts = re.fullmatch(r"([a-z]{2,5})((?:[0-9]{1,9}[a-z])*)", tag.lower())
    order, inner = parts.groups() if parts else ("", "")
    if "a" in order:
        order = order.replace("x", "".join(sorted(set("abcde"[:rank]) - set(order))), 1)
        if set(order + inner) <= set("abcde"[: len(order)] + "0123456789"):
            letters = dict(zip(b"abcde", DIMENSIONS.get(len(order), ""), strict=False))
            order, inner = order.translate(letters), inner.translate(letters)
    layout = Layout(order, parse_blocks(inner))
    complete = order and sorted(order) == sorted(DIMENSIONS.get(len(order), ""))
    if not complete or any(block.axis not in order for block in layout.blocks):
        raise ValueError(f"{text!r} is not a layout such as nchw, nhwc, nChw16c, ncw or ncdhw")
    if len(layout.blocks) > MOST_BLOCKS:
        raise ValueError(f"{tag} has {len(layout.blocks)} blocks, and the most is {MOST_BLOCKS}")
    if not all(2 <= block.size <= LARGEST_BLOCK for block in layout.blocks):
        raise ValueError(f"each block of {tag} must hold from 2 to {LARGEST_BLOCK} elements")
    return layout


@dataclass(frozen=True)
class Tensor:
    """A dense buffer. A blocked dimension is padded to a whole number of blocks."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    """N, C, D, H and W."""
    layout: Layout
    varies: str = AXES
    """Along the other dimensions it has size 1, and is broadcast."""

    def size(self, axis: str) -> int:
        return self.shape[AXES.index(axis)]

    @property
    def digits(self) -> list[Digit]:
        """Outermost first: their sizes are the shape of the buffer."""
        weights, inner = dict.fromkeys(AXES, 1), []
        for size, axis in reversed(self.layout.blocks):
            inner.append(Digit(axis, size, weights[axis]))
            weights[axis] *= size
        outer = [Digit(a, -(-self.size(a) // weights[a]), weights[a]) for a in self.layout.order]
        return outer + inner[::-1]

    @property
    def count(self) -> int:
        """How many elements the buffer has, padding included."""
        return math.prod(digit.size for digit in self.digits)

    @property
    def nbytes(self) -> int:
        return self.count * STORAGE[self.dtype].itemsize

    def offsets(self, at: Coordinates) -> Indices:
        offsets = np.zeros_like(at["n"])
        for axis, size, weight in self.digits:
            offsets = offsets * size + (at[axis] // weight % size if axis in self.varies else 0)
        return offsets

    def coordinates(self, offsets: Indices) -> Coordinates:
        """Those of the padding lie outside the shape."""
        at = {axis: np.zeros_like(offsets) for axis in AXES}
        for axis, size, weight in reversed(self.digits):
            offsets, digit = np.divmod(offsets, size)
            at[axis] += digit * weight
        return at
