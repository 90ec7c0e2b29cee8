"""A chain's results in float64, at any coordinates, and how far f32 arithmetic may stray."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from opwatch_agent.suites.postops.chain import Depthwise, Eltwise, Sum, Window
from opwatch_agent.suites.postops.layouts import Coordinates, Tensor
from opwatch_agent.suites.postops.stages import Link

Values = NDArray[np.float64]
Read = Callable[[Tensor, Coordinates], Values]

# What an entry may lose in f32: a unit of the last place, or four where it is approximated.
_ROUNDING = 2.0**-23
_APPROXIMATED = {"tanh", "gelu_erf", "gelu_tanh", "logistic", "swish", "div"}
_UNDERFLOW = 2.0**-120
_LARGEST = float(np.finfo(np.float32).max)
_erfc = np.vectorize(math.erfc, otypes=[np.float64])


def _sigmoid(x: Values) -> Values:
    denominator: Values = 1 + np.exp(-x)
    return 1 / denominator


_FUNCTIONS: dict[str, Callable[[Values, float, float], Values]] = {
    "relu": lambda x, alpha, beta: np.where(x > 0, x, alpha * x),
    "linear": lambda x, alpha, beta: alpha * x + beta,
    "clip": lambda x, alpha, beta: np.clip(x, alpha, beta),
    "tanh": lambda x, alpha, beta: np.tanh(x),
    "gelu_erf": lambda x, alpha, beta: x / 2 * _erfc(-x / math.sqrt(2)),
    "gelu_tanh": lambda x, alpha, beta: (
        x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    ),
    "logistic": lambda x, alpha, beta: _sigmoid(x),
    "swish": lambda x, alpha, beta: x * _sigmoid(alpha * x),
    "hardswish": lambda x, alpha, beta: x * np.clip(alpha * x + beta, 0, 1),
}
_BINARIES: dict[str, Callable[[Values, Values], Values]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "prelu": lambda x, weight: np.where(x > 0, x, weight * x),
}


class Estimate(NamedTuple):
    values: Values
    doubt: Values
    """How far a right f32 result can be from the value. It is NaN after an overflow of f32."""


def evaluate(source: Tensor, links: Sequence[Link], read: Read, at: Coordinates) -> Estimate:
    """The running value after the last link."""
    if not links:
        x = read(source, at)
        return Estimate(x, np.zeros_like(x))
    *earlier, last = links

    def before(where: Coordinates) -> Estimate:
        return evaluate(source, earlier, read, where)

    with np.errstate(all="ignore"):
        if isinstance(last.entry, Depthwise):
            y, doubt = _convolved(source, last, last.entry.window, before, read, at)
        else:
            y, doubt = _applied(last, before(at), [read(operand, at) for operand in last.operands])
        doubt = doubt + _loss(last) * np.abs(y) + _UNDERFLOW
        return Estimate(y, np.where(np.abs(y) + doubt < _LARGEST, doubt, np.nan))


def _loss(link: Link) -> float:
    return 4 * _ROUNDING if link.entry.algorithm in _APPROXIMATED else _ROUNDING


def _applied(link: Link, before: Estimate, operands: Sequence[Values]) -> Estimate:
    entry, x = link.entry, before.values

    def function(x: Values) -> Values:
        if isinstance(entry, Sum):
            return x + entry.scale * (operands[0] - entry.zero_point)
        if isinstance(entry, Eltwise):
            return entry.scale * _FUNCTIONS[entry.algorithm](x, entry.alpha, entry.beta)
        return _BINARIES[entry.algorithm](x, operands[0])

    # Rounding an intermediate result, such as alpha x, is like a change in x.
    direct = entry.algorithm in (*_BINARIES, "relu", "clip")
    y, reach = function(x), before.doubt + (0 if direct else _loss(link) * np.abs(x))
    doubt = np.maximum(np.abs(function(x - reach) - y), np.abs(function(x + reach) - y))
    if isinstance(entry, Eltwise) and entry.algorithm.startswith("gelu"):
        # 1 + erf and 1 + tanh cancel in the lower tail.
        doubt += _loss(link) * abs(entry.scale) * np.minimum(np.abs(x), 4)
    return Estimate(y, doubt)


def _convolved(
    image: Tensor,
    link: Link,
    window: Window,
    before: Callable[[Coordinates], Estimate],
    read: Read,
    at: Coordinates,
) -> Estimate:
    weights, bias = link.operands
    total = read(bias, at)
    doubt = _ROUNDING * np.abs(total)
    for i, j in itertools.product(range(window.kernel), repeat=2):
        h, w = at["h"] * window.stride - window.pad + i, at["w"] * window.stride - window.pad + j
        inside = (h >= 0) & (h < image.size("h")) & (w >= 0) & (w < image.size("w"))
        x = before({**at, "h": h * inside, "w": w * inside})
        weight = read(weights, {**at, "h": np.full_like(h, i), "w": np.full_like(w, j)}) * inside
        total = total + weight * x.values
        doubt += np.abs(weight) * (x.doubt + _ROUNDING * np.abs(x.values))
    return Estimate(total, doubt)
