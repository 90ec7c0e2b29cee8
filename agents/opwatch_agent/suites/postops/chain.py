"""The entries of a chain, and the shortest way to write each as benchdnn does."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opwatch_agent.suites.postops.layouts import Layout

# Each function, with the constants that it has besides its scale.
FUNCTIONS = {
    "relu": ("alpha",),
    "linear": ("alpha", "beta"),
    "clip": ("alpha", "beta"),
    "tanh": (),
    "gelu_erf": (),
    "gelu_tanh": (),
    "logistic": (),
    "swish": ("alpha",),
    "hardswish": ("alpha", "beta"),
}
BINARIES = ("add", "sub", "mul", "div", "min", "max")
EVERY_DIMENSION = -1
MASKS = {"common": 0, "per_oc": 2, "per_tensor": EVERY_DIMENSION}


@dataclass(frozen=True)
class Sum:
    scale: float = 1
    zero_point: int = 0
    dtype: str | None = None
    """How the previous output's bits are read, if not as the output's own type."""
    algorithm = "sum"

    def __str__(self) -> str:
        fields = (number(self.scale), "1"), (str(self.zero_point), "0"), (self.dtype, None)
        return _shortest("sum", *fields)


@dataclass(frozen=True)
class Eltwise:
    algorithm: str
    alpha: float = 0
    beta: float = 0
    scale: float = 1

    def __str__(self) -> str:
        fields = (number(self.alpha), "0"), (number(self.beta), "0"), (number(self.scale), "1")
        return _shortest(self.algorithm, *fields)


@dataclass(frozen=True)
class Binary:
    """An entry with a second tensor. PReLU is one."""

    algorithm: str
    dtype: str = "f32"
    mask: int = 0
    layout: Layout | None = None

    def __str__(self) -> str:
        names = {mask: name for name, mask in MASKS.items()}
        mask = names.get(self.mask, str(self.mask)), "common"
        if self.algorithm == "prelu":
            return _shortest("prelu", mask)
        layout = str(self.layout) if self.layout else None
        return _shortest(self.algorithm, (self.dtype, None), mask, (layout, None))


class Window(NamedTuple):
    kernel: int
    stride: int
    pad: int

    def __str__(self) -> str:
        return f"k{self.kernel}s{self.stride}p{self.pad}"


@dataclass(frozen=True)
class Depthwise:
    window: Window
    dtype: str = "f32"
    """The type of the chain's output."""
    weights: str | None = None
    """None follows the source: see `usual_weights`."""
    bias: str = "f32"
    algorithm = "dw"

    def __str__(self) -> str:
        types = (self.dtype, "f32"), (self.weights, None), (self.bias, "f32")
        return _shortest(f"dw:{self.window}", *types)


Entry = Sum | Eltwise | Binary | Depthwise
Chain = tuple[Entry, ...]


def chain_text(chain: Sequence[Entry]) -> str:
    return "+".join(map(str, chain))


def constant_names(algorithm: str) -> tuple[str, ...]:
    """The fields of an entry that are constants, in the order in which its kernel takes them."""
    if algorithm == "sum":
        return "scale", "zero_point"
    return (*FUNCTIONS[algorithm], "scale") if algorithm in FUNCTIONS else ()


def usual_weights(source: str) -> str:
    return {"s8": "s8", "u8": "s8", "s32": "f32"}.get(source, source)


def number(value: float) -> str:
    """The shortest text of an f32. It has no plus sign, which joins entries."""
    return f"{float(np.format_float_scientific(np.float32(value))):.9g}".replace("+", "")


def _shortest(head: str, *fields: tuple[str | None, str | None]) -> str:
    """Each field comes with its default. Those at the end that have it are left out."""
    kept = list(fields)
    while kept and kept[-1][0] == kept[-1][1]:
        kept.pop()
    return ":".join([head, *(str(text) for text, _ in kept)])
