"""The size-free part of a layout as kernels take it, whether compiled in or passed at run time."""

import math
from enum import IntEnum
from typing import NamedTuple, Self

from opwatch_agent.suites.postops.layouts import AXES, MOST_BLOCKS
from opwatch_agent.suites.postops.signature import Arrangement

# A kernel's axis is an index into this.
FROM_INNERMOST = AXES[::-1]
# The weights of one tap of a `dw`, and its bias.
CHANNELS = Arrangement("c", "c")


class Reading(IntEnum):
    REPEATED = 0
    CONTIGUOUS = 1
    SCATTERED = 2


class Packed(NamedTuple):
    """`Arrangement` in layouts.h."""

    reading: Reading
    varies: int
    blocks: int
    axis: tuple[int, ...]
    period: tuple[int, ...]

    @classmethod
    def of(cls, operand: Arrangement, output: Arrangement) -> Self:
        blocks = [block for block in reversed(operand.blocks) if block.axis in operand.varies]
        periods = [
            math.prod(inner.size for inner in blocks[: index + 1] if inner.axis == block.axis)
            for index, block in enumerate(blocks)
        ]
        unused = MOST_BLOCKS - len(blocks)
        return cls(
            _reading(operand, output),
            sum(1 << FROM_INNERMOST.index(axis) for axis in operand.varies),
            len(blocks),
            (*(FROM_INNERMOST.index(block.axis) for block in blocks), *[0] * unused),
            (*periods, *[1] * unused),
        )


def _reading(operand: Arrangement, output: Arrangement) -> Reading:
    if output.innermost not in operand.varies:
        return Reading.REPEATED
    # A row must not cross the end of the operand's innermost block.
    unbroken = not operand.blocks or (
        output.blocks and operand.blocks[-1].size % output.blocks[-1].size == 0
    )
    contiguous = operand.innermost == output.innermost and unbroken
    return Reading.CONTIGUOUS if contiguous else Reading.SCATTERED
