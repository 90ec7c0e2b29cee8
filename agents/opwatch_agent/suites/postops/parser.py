"""Reads a chain in benchdnn's notation, and points at the entry that is wrong."""

import difflib
import math
import re
from collections.abc import Sequence

import numpy as np

from opwatch_agent.errors import AgentError
from opwatch_agent.suites.postops.chain import (
    BINARIES,
    EVERY_DIMENSION,
    FUNCTIONS,
    MASKS,
    Binary,
    Chain,
    Depthwise,
    Eltwise,
    Entry,
    Sum,
    Window,
    chain_text,
    usual_weights,
)
from opwatch_agent.suites.postops.dtypes import STORAGE, parse_dtype
from opwatch_agent.suites.postops.layouts import parse_layout

MOST_ENTRIES = 32
# A chain is its cases' name, and this is the longest name that a server takes by default.
LONGEST_TEXT = 1000
LARGEST_WINDOW = 15
_LARGEST_ZERO_POINT = 2**24
_FORMS = {
    "sum": "sum[:scale[:zero_point[:dt]]]",
    **{name: f"{name}[:alpha[:beta[:scale]]]" for name in FUNCTIONS},
    **{name: f"{name}:dt[:mask[:layout]]" for name in BINARIES},
    "prelu": "prelu[:mask]",
    "dw": "dw:k3s2p1[:dt[:weights_dt[:bias_dt]]]",
}
# The plus sign of an exponent, as in 1e+3, joins nothing. The one in abcdE4e+relu does.
_JOINT = re.compile(r"(?<![0-9.][eE])\+|\+(?![0-9])")


def parse_chain(text: str, dtype: str = "f32", rank: int = 4) -> Chain:
    """The entries of a chain that follows a source of this type and rank."""
    text = " ".join(text.split())
    _check_length(text)
    entries: list[Entry] = []
    start = 0
    for part in _JOINT.split(text):
        try:
            entries.append(_entry([field.strip() for field in part.split(":")], dtype, rank))
            _check_together(entries)
        except ValueError as cause:
            pointer = " " * (start + part.startswith(" ")) + "^" * max(len(part.strip()), 1)
            raise AgentError(
                f"entry {len(_JOINT.findall(text[:start])) + 1} of the chain: {cause}",
                f"{text}\n  {pointer}",
            ) from None
        start += len(part) + 1
    _check_length(chain_text(entries))
    return tuple(entries)


def parse_window(text: str) -> Window:
    sizes = re.fullmatch(r"k([0-9]+)s([0-9]+)p([0-9]+)", text.lower())
    if not sizes:
        raise ValueError(f"{text!r} is not a kernel, a stride and a pad, as in dw:k3s2p1")
    window = Window(*map(int, sizes.groups()))
    if not all(1 <= size <= LARGEST_WINDOW for size in (window.kernel, window.stride)):
        raise ValueError(f"the kernel and the stride must be from 1 to {LARGEST_WINDOW}")
    if window.pad >= window.kernel:
        raise ValueError("the pad must be smaller than the kernel")
    return window


def _entry(words: Sequence[str], dtype: str, rank: int) -> Entry:
    name, fields = _algorithm(words[0]), words[1:]
    form = _FORMS[name]
    if not form.partition("[")[0].count(":") <= len(fields) <= form.count(":") or "" in fields:
        raise ValueError(f"{name} is written {form}")
    if name == "sum":
        return _sum(dtype, *fields)
    if name == "dw":
        return _depthwise(dtype, *fields)
    if name == "prelu":
        return _binary(name, rank, "f32", *fields)
    return _binary(name, rank, *fields) if name in BINARIES else _eltwise(name, *fields)


def _algorithm(word: str) -> str:
    name = word.lower().removeprefix("eltwise_").removeprefix("binary_")
    if name in _FORMS:
        return name
    if not name:
        raise ValueError("it is empty: write entries joined by +, as in sum+relu")
    close = difflib.get_close_matches(name, _FORMS, n=1, cutoff=0.7)
    advice = f"did you mean {close[0]}?" if close else f"choose from {', '.join(_FORMS)}"
    raise ValueError(f"there is no {word!r}: {advice}")


def _sum(output: str, scale: str = "1", zero_point: str = "0", dtype: str = "") -> Sum:
    whole = re.fullmatch(r"-?[0-9]+", zero_point)
    if not whole or abs(int(zero_point)) > _LARGEST_ZERO_POINT:
        raise ValueError(f"the zero point must be a whole number within ±2^24, not {zero_point!r}")
    read_as = parse_dtype(dtype or output)
    if STORAGE[read_as].itemsize != STORAGE[output].itemsize:
        raise ValueError(f"an output of {output} cannot be read as {read_as}, whose size differs")
    return Sum(_constant("scale", scale), int(zero_point), None if read_as == output else read_as)


def _eltwise(name: str, alpha: str = "0", beta: str = "0", scale: str = "1") -> Eltwise:
    given = {"alpha": _constant("alpha", alpha), "beta": _constant("beta", beta)}
    if name == "clip" and given["alpha"] > given["beta"]:
        raise ValueError("clip keeps x in [alpha, beta], so alpha must not be above beta")
    # benchdnn ignores the constants that a function does not have.
    used = {key: given[key] for key in FUNCTIONS[name]}
    return Eltwise(name, **used, scale=_constant("scale", scale))


def _binary(name: str, rank: int, dtype: str, mask: str = "common", tag: str = "any") -> Binary:
    layout = None if tag.lower() == "any" else parse_layout(tag, rank)
    own_rank = len(layout.order) if layout else rank
    if own_rank > rank:
        raise ValueError(f"{layout} has {own_rank} dimensions, and the output only {rank}")
    return Binary(name, parse_dtype(dtype), _mask(mask.lower(), own_rank), layout)


def _mask(text: str, rank: int) -> int:
    if text in MASKS:
        return MASKS[text]
    if listed := re.fullmatch(r"per_dim_([0-9]+)", text):
        mask = sum(1 << int(digit) for digit in set(listed[1]))
    elif re.fullmatch(r"[0-9]+", text):
        mask = int(text)
    else:
        raise ValueError(
            f"{text!r} is not a mask: write a number, {', '.join(MASKS)} or per_dim_01"
        )
    every = 2**rank - 1
    if mask > every:
        raise ValueError(f"the operand has {rank} dimensions, so its mask is at most {every}")
    return EVERY_DIMENSION if mask == every else mask


def _depthwise(
    source: str, window: str, dtype: str = "f32", weights: str = "", bias: str = "f32"
) -> Depthwise:
    usual = usual_weights(source)
    weights, bias = parse_dtype(weights or usual), parse_dtype(bias)
    stated = None if (weights, bias) == (usual, "f32") else weights
    return Depthwise(parse_window(window), parse_dtype(dtype), stated, bias)


def _constant(name: str, text: str) -> float:
    try:
        with np.errstate(over="ignore"):
            value = float(np.float32(float(text)))
    except ValueError:
        raise ValueError(f"{name} must be a number such as 0.5, not {text!r}") from None
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite in f32, and {text} is not")
    # Adding zero turns -0 into 0.
    return value + 0


def _check_length(text: str) -> None:
    if len(text) > LONGEST_TEXT:
        raise AgentError(
            f"a chain of {len(text):,} characters is too long", f"The most is {LONGEST_TEXT:,}."
        )


def _check_together(entries: Sequence[Entry]) -> None:
    sums = [entry for entry in entries if isinstance(entry, Sum)]
    convolutions = sum(isinstance(entry, Depthwise) for entry in entries)
    if len(entries) > MOST_ENTRIES:
        raise ValueError(f"a chain has at most {MOST_ENTRIES} entries")
    if convolutions > 1:
        raise ValueError("a chain has at most one dw")
    if convolutions and sums:
        raise ValueError("a chain cannot have both dw and sum")
    if len({entry.dtype for entry in sums}) > 1:
        raise ValueError("every sum must read the previous output as the same type")
