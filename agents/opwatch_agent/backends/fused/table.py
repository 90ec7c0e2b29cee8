"""What a fused kernel is told at run time: sizes, strides, and whatever is not compiled in."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opwatch_agent.backends.fused.arrangements import CHANNELS, FROM_INNERMOST, Packed
from opwatch_agent.suites.postops.chain import Binary, Depthwise, constant_names
from opwatch_agent.suites.postops.layouts import MOST_BLOCKS, Digit, Tensor
from opwatch_agent.suites.postops.parser import MOST_ENTRIES
from opwatch_agent.suites.postops.signature import Arrangement, Modes
from opwatch_agent.suites.postops.stages import Stage

# These mirror the structs of layouts.h.
_WORD = np.uint32
_PLACE, _BLOCKS = (_WORD, len(FROM_INNERMOST)), (_WORD, MOST_BLOCKS)
_ARRANGEMENT = [
    *((name, _WORD) for name in ("reading", "varies", "blocks")),
    *((name, _BLOCKS) for name in ("axis", "period")),
]
_TABLE = np.dtype(
    [
        *((name, _WORD) for name in ("rows", "width", "axis", "levels", "padded", "streaming")),
        *((name, _WORD) for name in ("items_in_row", "image_width", "image_height", "image_count")),
        ("sizes", _PLACE),
        ("level", [("size", _WORD), ("step", _PLACE)], len(FROM_INNERMOST) + MOST_BLOCKS - 1),
        (
            "view",
            [("arrangement", _ARRANGEMENT), ("stride", _PLACE), ("carry", _BLOCKS)],
            MOST_ENTRIES + 2,
        ),
        ("constants", np.float32, 3 * MOST_ENTRIES),
    ]
)
# Finding a row costs nothing beside this many elements, and longer rows share out less evenly.
_LONG_ROW = 1024
# How many elements a GPU's work-item takes of a short row, and of a long one.
_ITEM_ELEMENTS = (8, 16)


class Table(NamedTuple):
    words: NDArray[np.uint32]
    width: int
    """How many elements a row has."""
    items: int
    """How many work-items a GPU needs."""


class _View(NamedTuple):
    arrangement: Packed
    stride: list[int]
    carry: list[int]


def make_table(stage: Stage, modes: Modes, streaming: bool = False) -> Table:
    output, source = stage.output, stage.source
    row, levels = _loops(stage)
    rows = output.count // row.size
    items_in_row = math.ceil(row.size / _ITEM_ELEMENTS[row.size >= _LONG_ROW])
    steps = [
        (size, [weight * (axis == other) for other in FROM_INNERMOST])
        for axis, size, weight in levels
    ]
    fields: dict[str, Any] = {
        "rows": rows,
        "width": row.size,
        "axis": FROM_INNERMOST.index(row.axis),
        "levels": len(levels),
        "padded": output.count > math.prod(output.shape),
        "streaming": streaming,
        "items_in_row": items_in_row,
        "image_width": source.size("w"),
        "image_height": source.size("h"),
        "image_count": source.count,
        "sizes": list(output.shape[::-1]),
        "level": steps,
        "view": _views(stage),
        "constants": _constants(stage, modes),
    }
    table = np.zeros(1, _TABLE)
    for name, value in fields.items():
        if isinstance(value, list):
            table[name][0, : len(value)] = value
        else:
            table[name] = value
    return Table(table.view(_WORD), row.size, rows * items_in_row)


def _loops(stage: Stage) -> tuple[Digit, list[Digit]]:
    """The row, and the loops around it. A short row takes in the loops that merely continue it."""
    row, *outer = reversed(stage.output.digits)
    levels = [digit for digit in outer if digit.size > 1]
    operands = [link.operands[0] for link in stage.links if isinstance(link.entry, Binary)]
    blocked = any(tensor.layout.blocks for tensor in (stage.output, *operands))
    if not blocked and not isinstance(stage.links[0].entry, Depthwise):
        while levels and row.size < _LONG_ROW and _continues(row, levels[0], operands):
            row = row._replace(size=row.size * levels.pop(0).size)
    return row, levels or [Digit(row.axis, 1, 0)]


def _continues(row: Digit, level: Digit, operands: Sequence[Tensor]) -> bool:
    inner, outer = FROM_INNERMOST.index(row.axis), FROM_INNERMOST.index(level.axis)
    strides = (_steps(operand)[0] for operand in operands)
    return all(stride[outer] == stride[inner] * row.size for stride in strides)


def _views(stage: Stage) -> list[_View]:
    output = Arrangement.of(stage.output, stage.output)
    views = []
    for link in stage.links:
        if isinstance(link.entry, Binary):
            arrangement = Arrangement.of(link.operands[0], stage.output)
            views.append(_View(Packed.of(arrangement, output), *_steps(link.operands[0])))
        elif isinstance(link.entry, Depthwise):
            channels = _View(Packed.of(CHANNELS, output), *_steps(link.operands[1]))
            views += [_View(Packed.of(output, output), *_steps(stage.source)), channels, channels]
    return views


def _steps(tensor: Tensor) -> tuple[list[int], list[int]]:
    """The stride of each axis and the carry of each block, as `View` has them."""
    strides: dict[str, list[int]] = {axis: [] for axis in tensor.varies}
    blocks, stride = [], 1
    for index, (axis, size, _) in enumerate(reversed(tensor.digits)):
        if axis in strides:
            if index < len(tensor.layout.blocks):
                blocks.append((axis, len(strides[axis]), size))
            strides[axis].append(stride)
        stride *= size
    carries = [(strides[a][at + 1] - size * strides[a][at]) % 2**32 for a, at, size in blocks]
    innermost = [(strides.get(axis) or [0])[0] for axis in FROM_INNERMOST]
    return innermost, carries + [0] * (MOST_BLOCKS - len(carries))


def _constants(stage: Stage, modes: Modes) -> list[float]:
    entries = (link.entry for link in stage.links)
    named = ((kind, getattr(e, kind)) for e in entries for kind in constant_names(e.algorithm))
    return [value for kind, value in named if not modes.compiled_in(kind, value)]
