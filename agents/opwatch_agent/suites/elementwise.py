"""f32 add, sub and mul over four strided dimensions, with a second operand that repeats.

Dimensions are in ggml's order, innermost first. The output is contiguous, and has the first
operand's `ne`. The second operand's index is the output's modulo its own size.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from opwatch_agent.errors import AgentError
from opwatch_agent.suites import generator
from opwatch_agent.suites.checks import expect_equal, sample
from opwatch_agent.suites.model import Case, Options, Output, Suite

OPS = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
CHAIN = tuple(("add", "mul", "sub")[step % 3] for step in range(32))
SECOND_SEED = 54321

Dimensions = tuple[int, ...]
Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Operand:
    """A view of a buffer that the generator fills from `seed`."""

    ne: Dimensions
    nb: Dimensions
    """The strides in bytes, each a multiple of 4."""
    seed: int

    @classmethod
    def of(cls, ne: Dimensions, seed: int, within: Dimensions | None = None) -> Self:
        """A whole tensor, or the corner of a larger one whose ne is `within`."""
        return cls(ne, tuple(4 * math.prod((within or ne)[:axis]) for axis in range(4)), seed)

    @property
    def count(self) -> int:
        """How many elements the view has."""
        return math.prod(self.ne)

    @property
    def span(self) -> int:
        """How many elements the buffer needs."""
        return 1 + sum((size - 1) * step for size, step in zip(self.ne, self.nb, strict=True)) // 4

    def row(self, index: Dimensions) -> Floats:
        """The row at these indices in dimensions 1 to 3, which wrap around."""
        outer = zip(index, self.ne[1:], self.nb[1:], strict=True)
        start = sum(i % size * step for i, size, step in outer) // 4
        columns = np.arange(self.ne[0]) * (self.nb[0] // 4)
        return generator.values(int(columns[-1]) + 1, self.seed, start)[columns]


@dataclass(frozen=True, kw_only=True)
class Elementwise(Case):
    first: Operand
    second: Operand
    ops: tuple[str, ...]
    """The first writes the output from both operands. The others apply `second` to it in place."""
    batched: bool = False
    """The ops go to the device as one batch, not as a launch each. They are never fused."""


def described(case: Case) -> Elementwise:
    """The case as this suite made it, for a backend to read."""
    assert isinstance(case, Elementwise)
    return case


def make_case(
    layout: str, ops: tuple[str, ...], first: Operand, second: Operand, batched: bool = False
) -> Elementwise:
    if unknown := [op for op in ops if op not in OPS]:
        raise AgentError(f"elementwise has no op {unknown[0]!r}", f"It has: {', '.join(OPS)}.")
    if any(size % part for size, part in zip(first.ne, second.ne, strict=True)):
        raise AgentError(
            f"an operand of ne {list(second.ne)} cannot repeat to fill {list(first.ne)}",
            "Each of its sizes must divide the output's.",
        )
    case = Elementwise(
        name=ops[0] if len(ops) == 1 else "chain",
        params={"layout": layout, "ne": "x".join(map(str, first.ne))},
        bytes=4 * (2 * first.count + second.count) * len(ops),
        operations=first.count * len(ops),
        memory=4 * (first.span + second.span + first.count),
        first=first,
        second=second,
        ops=ops,
        batched=batched,
    )
    return case if len(ops) == 1 else case.with_params(launch="batch" if batched else "separate")


def _layouts(shrink: int) -> dict[str, tuple[Operand, Operand]]:
    def pair(
        ne: Dimensions, second: Dimensions | None = None, within: Dimensions | None = None
    ) -> tuple[Operand, Operand]:
        return Operand.of(ne, generator.SEED, within), Operand.of(second or ne, SECOND_SEED, within)

    rows = 512 // shrink
    ne = (4096, rows, 4, 2)
    return {
        "contiguous": pair(ne),
        "row_scalar": pair(ne, (1, rows, 4, 2)),
        "row_repeat": pair(ne, (64, 1, 1, 1)),
        "outer": pair(ne, (4096, 1, 4, 1)),
        "unaligned": pair((1001, 2048 // shrink, 4, 2), (1001, 1, 1, 1)),
        "strided": pair(ne, within=(4112, rows + 1, 5, 2)),
        "chain": pair((4096, 64 // shrink, 1, 1)),
    }


def cases(options: Options) -> list[Case]:
    if options.dtype not in (None, "f32"):
        raise AgentError(
            f"elementwise computes in f32, not {options.dtype!r}",
            "Leave --dtype out, or name only the suites that take it.",
        )
    layouts = _layouts(16 if options.quick else 1)
    if options.layout and options.layout not in layouts:
        raise AgentError(
            f"elementwise has no layout {options.layout!r}",
            f"Choose from {', '.join(layouts)}, or name only the suite that the layout is for.",
        )
    planned: list[Case] = []
    for layout in [options.layout] if options.layout else layouts:
        if layout == "chain":
            planned += [
                make_case(layout, CHAIN, *layouts[layout], batched) for batched in (True, False)
            ]
        else:
            planned += [make_case(layout, (op,), *layouts[layout]) for op in OPS]
    return planned


def check(case: Case, output: Output, repetition: int) -> None:
    case = described(case)
    width, *outer = case.first.ne
    for row in sample(math.prod(outer)):
        index = tuple(map(int, np.unravel_index(row, outer, order="F")))
        expected = case.first.row(index)
        second = np.tile(case.second.row(index), width // case.second.ne[0])
        for op in case.ops:
            expected = OPS[op](expected, second)
        expect_equal(output.read(row * width, width), expected, f"row {row}")


SUITE = Suite(name="elementwise", cases=cases, check=check)
