"""What a stage's kernel is compiled from: no sizes, and only the constants that are compiled in.

Its text is canonical: equal signatures have equal texts, and `Signature.parse` reads one back.

    f32>add:f32[c/c]+relu:0.1:1>f32[ncdhw/w]     under `always`
    f32>add:f32+relu:*:*>f32                     under `never`

`[nw/w]` is a tensor that varies along N and W, with W innermost, and `/16c` is a block of 16
channels. A tensor without brackets gets its layout at run time, and so does a constant `*`.
"""

import re
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from opwatch_agent.suites.postops.chain import Depthwise, Sum, Window, constant_names, number
from opwatch_agent.suites.postops.dtypes import parse_dtype
from opwatch_agent.suites.postops.layouts import AXES, Block, Tensor, parse_blocks
from opwatch_agent.suites.postops.parser import parse_window
from opwatch_agent.suites.postops.stages import Link, Stage

Mode = Literal["always", "never", "if_zero"]
_AT_RUN_TIME = "*"


@dataclass(frozen=True)
class Modes:
    """When each kind of constant, and layouts, are compiled in instead of passed at run time."""

    scale: Mode
    alpha: Mode
    beta: Mode
    zero_point: Mode
    layout: Literal["always", "never"]

    def compiled_in(self, kind: str, value: float) -> bool:
        mode: Mode = getattr(self, kind)
        return mode == "always" or (mode == "if_zero" and value == 0)


ALWAYS = Modes("always", "always", "always", "always", "always")
NEVER = Modes("never", "never", "never", "never", "never")


@dataclass(frozen=True)
class Arrangement:
    """How a tensor lies relative to the output, whatever their sizes and their ranks."""

    varies: str
    innermost: str
    """The dimension along which neighbours in memory differ. A single value has none."""
    blocks: tuple[Block, ...] = ()

    @classmethod
    def of(cls, tensor: Tensor, output: Tensor) -> Self:
        varies = set(tensor.varies)
        # A dimension that the output lacks goes with the next, so that all ranks share a kernel.
        for lacking, inner in ("hw", "dh"):
            if lacking not in output.layout.order and inner in varies:
                varies.add(lacking)
        order, blocks = tensor.layout.order, tensor.layout.blocks
        stepping = [axis for axis in order if axis in varies] + [block.axis for block in blocks]
        return cls("".join(axis for axis in AXES if axis in varies), "".join(stepping[-1:]), blocks)

    def __str__(self) -> str:
        return f"[{self.varies}/{''.join(map(str, self.blocks)) or self.innermost}]"


@dataclass(frozen=True)
class Descriptor:
    dtype: str
    arrangement: Arrangement | None = None
    """None where it is passed at run time, or follows from the output's."""

    def __str__(self) -> str:
        return f"{self.dtype}{self.arrangement or ''}"

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = re.fullmatch(r"(\w+)\[(n?c?d?h?w?)/([ncdhw]?|(?:[0-9]+[ncdhw])+)\]", text)
        if not parts:
            return cls(parse_dtype(text))
        dtype, varies, inner = parts.groups()
        return cls(parse_dtype(dtype), Arrangement(varies, inner[-1:], parse_blocks(inner)))


@dataclass(frozen=True)
class Term:
    """One entry of a signature."""

    algorithm: str
    constants: tuple[float | None, ...]
    """In the order of `constant_names`. None is passed at run time."""
    operands: tuple[Descriptor, ...]
    window: Window | None = None

    @classmethod
    def of(cls, link: Link, modes: Modes) -> Self:
        entry = link.entry
        values = {kind: getattr(entry, kind) for kind in constant_names(entry.algorithm)}
        constants = (value if modes.compiled_in(k, value) else None for k, value in values.items())
        fixed = isinstance(entry, Sum | Depthwise)
        operands = (
            Descriptor(operand.dtype) if fixed else _describe(operand, link.result, modes)
            for operand in link.operands
        )
        term = cls(entry.algorithm, tuple(constants), tuple(operands))
        return replace(term, window=entry.window) if isinstance(entry, Depthwise) else term

    def __str__(self) -> str:
        window = [self.window] if self.window else []
        constants = (_AT_RUN_TIME if value is None else number(value) for value in self.constants)
        return ":".join(map(str, [self.algorithm, *window, *constants, *self.operands]))

    @classmethod
    def parse(cls, text: str) -> Self:
        algorithm, *fields = text.split(":")
        window = parse_window(fields.pop(0)) if algorithm == "dw" else None
        count = len(constant_names(algorithm))
        constants = (None if f == _AT_RUN_TIME else float(np.float32(f)) for f in fields[:count])
        operands = map(Descriptor.parse, fields[count:])
        return cls(algorithm, tuple(constants), tuple(operands), window)


@dataclass(frozen=True)
class Signature:
    source: str
    """The source's data type. Its layout is the output's."""
    terms: tuple[Term, ...]
    output: Descriptor

    @classmethod
    def of(cls, stage: Stage, modes: Modes) -> Self:
        terms = tuple(Term.of(link, modes) for link in stage.links)
        return cls(stage.source.dtype, terms, _describe(stage.output, stage.output, modes))

    def __str__(self) -> str:
        return f"{self.source}>{'+'.join(map(str, self.terms))}>{self.output}"

    @classmethod
    def parse(cls, text: str) -> Self:
        source, terms, output = text.split(">")
        return cls(source, tuple(map(Term.parse, terms.split("+"))), Descriptor.parse(output))


def _describe(tensor: Tensor, output: Tensor, modes: Modes) -> Descriptor:
    compiled_in = modes.layout == "always"
    return Descriptor(tensor.dtype, Arrangement.of(tensor, output) if compiled_in else None)
