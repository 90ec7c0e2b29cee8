"""The operators of one layer of a language model, at the sizes of Llama 3 8B.

Shapes here are NumPy's, outermost first: ggml's `ne` reversed.
"""

import importlib.util
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opwatch_agent.errors import AgentError
from opwatch_agent.extras import install_command
from opwatch_agent.suites import generator, quantised
from opwatch_agent.suites.checks import expect_close, expect_relative_l2, sample
from opwatch_agent.suites.model import Case, Options, Output, Suite
from opwatch_agent.wire import Scalar

WIDTH = 4096
ROWS = (4096, 14336)
TOKENS = (1, 8, 512)
CACHES = (512, 4096, 32768)
HEADS, KEY_HEADS, HEAD_SIZE = 32, 8, 128
NORM_EPSILON = 1e-5
ROPE_BASE = 10_000.0
# Position 0 would turn nothing.
FIRST_POSITION = 100
# A model's other layers push a layer's weights out of every cache. Copies of them do that here.
COLD_BYTES = 1 << 30
_LEAST_COLD_BYTES = 1 << 27
_CHECKED_TOKENS = 8
_ROWS_AT_ONCE = 1024

Array = NDArray[Any]


@dataclass(frozen=True, kw_only=True)
class Layer(Case):
    copies: int = 1
    """How many copies of the weights, or of the keys and values, the calls take turns with."""


def described(case: Case) -> Layer:
    assert isinstance(case, Layer)
    return case


def cases(options: Options) -> list[Case]:
    if importlib.util.find_spec("gguf") is None:
        raise AgentError(
            "the suite llm checks its results with the package gguf, which is not installed",
            f"Install it: {install_command('llm')}",
        )
    counts = (options.tokens,) if options.tokens else (1, 8) if options.quick else TOKENS
    sizes, caches = ((256,), (256,)) if options.quick else (ROWS, CACHES)
    cold_bytes = 0 if options.quick else COLD_BYTES
    return [
        *(
            _mul_mat(kind, rows, tokens, cold_bytes)
            for kind in quantised.TYPES
            for rows in sizes
            for tokens in counts
        ),
        *(_by_token(name, tokens) for name in _BY_TOKEN for tokens in counts),
        *(_attention(cache, cold_bytes) for cache in caches),
    ]


def _mul_mat(kind: str, rows: int, tokens: int, cold_bytes: int) -> Layer:
    params: dict[str, Scalar] = {"type": kind, "rows": rows, "columns": WIDTH, "tokens": tokens}
    stored = rows * quantised.row_bytes(kind, WIDTH)
    moved = stored + 4 * tokens * (WIDTH + rows)
    case = Layer(name="mul_mat", params=params, bytes=moved, operations=2 * rows * WIDTH * tokens)
    return _with_copies(case, stored, cold_bytes)


def _by_token(name: str, tokens: int) -> Layer:
    elements = tokens * WIDTH
    moved = 4 * elements * (3 if name == "swiglu" else 2)
    params = {"width": WIDTH, "tokens": tokens}
    return Layer(name=name, params=params, bytes=moved, operations=elements, memory=moved)


def _attention(cache: int, cold_bytes: int) -> Layer:
    stored = 2 * 2 * cache * KEY_HEADS * HEAD_SIZE
    case = Layer(
        name="flash_attn",
        params={"cache": cache},
        bytes=stored + 2 * 4 * WIDTH,
        operations=4 * cache * WIDTH,
    )
    return _with_copies(case, stored, cold_bytes)


def _with_copies(case: Layer, stored: int, cold_bytes: int) -> Layer:
    """A device with little memory, whose caches are small too, takes fewer."""
    copies = max(1, math.ceil(cold_bytes / stored))
    fewer = _with_copies(case, stored, cold_bytes // 2) if cold_bytes > _LEAST_COLD_BYTES else None
    # The host's copy of the inputs counts too.
    return replace(case, copies=copies, memory=case.bytes + copies * stored, smaller=fewer)


def weights(case: Case) -> NDArray[np.uint8]:
    """mul_mat's weights, as rows of bytes."""
    return quantised.weights(str(case.params["type"]), case.count("rows"), WIDTH)


def inputs(case: Case) -> list[Array]:
    """What a call reads, but for mul_mat's weights."""
    if case.name == "flash_attn":
        shape = (case.count("cache"), KEY_HEADS, HEAD_SIZE)
        keys, values = (_uniform(shape, 1, seed).astype(np.float16) for seed in (2, 3))
        # Scores then have a standard deviation of 2, so that some keys matter far more than most.
        return [_uniform((HEADS, HEAD_SIZE), 24, 1), keys, values]
    tokens = case.count("tokens")
    if case.name == "mul_mat":
        return [quantised.activations(tokens, WIDTH)]
    first = _uniform((tokens, WIDTH), 8, 1)
    if case.name == "rope":
        return [first, np.arange(FIRST_POSITION, FIRST_POSITION + tokens, dtype=np.int32)]
    return [first, _uniform(first.shape, 8, 2)] if case.name == "swiglu" else [first]


def _uniform(shape: tuple[int, ...], span: float, seed: int) -> NDArray[np.float32]:
    return generator.values(math.prod(shape), seed).reshape(shape) * np.float32(span)


def check(case: Case, output: Output, repetition: int) -> None:
    if case.name == "flash_attn":
        _check_attention(case, output)
    elif case.name == "mul_mat":
        _check_mul_mat(case, output)
    else:
        given = inputs(case)
        for token in sample(case.count("tokens")):
            expected, tolerance = _BY_TOKEN[case.name](*(np.float64(x[token]) for x in given))
            expect_close(output.read(token * WIDTH, WIDTH), expected, tolerance, f"token {token}")


def _check_mul_mat(case: Case, output: Output) -> None:
    """Every row is checked, so that no block of the weights escapes."""
    rows, tokens = case.count("rows"), sample(case.count("tokens"), _CHECKED_TOKENS)
    x, stored = inputs(case)[0][tokens].astype(np.float64), weights(case)
    expected, tolerance = np.empty((2, len(tokens), rows))
    for first in range(0, rows, _ROWS_AT_ONCE):
        part = slice(first, first + _ROWS_AT_ONCE)
        exact = quantised.dequantised(str(case.params["type"]), stored[part])
        expected[:, part] = x @ exact.T
        tolerance[:, part] = quantised.tolerance(exact, expected[:, part])
    for at, token in enumerate(tokens):
        expect_close(output.read(token * rows, rows), expected[at], tolerance[at], f"token {token}")


def _check_attention(case: Case, output: Output) -> None:
    queries, keys, values = inputs(case)
    # ggml's processor kernel adds the values up in f16, so its error grows with the cache's root.
    tolerance = max(1e-2, 2**-12 * math.sqrt(case.count("cache")))
    sharing = HEADS // KEY_HEADS
    for key_head, group in enumerate(queries.astype(np.float64).reshape(KEY_HEADS, sharing, -1)):
        scores = group @ keys[:, key_head].T.astype(np.float64) / math.sqrt(HEAD_SIZE)
        expected = _softmax(scores) @ values[:, key_head].astype(np.float64)
        actual = output.read(key_head * expected.size, expected.size)
        expect_relative_l2(actual, expected.ravel(), tolerance, f"key head {key_head}")


def _softmax(x: Array) -> Array:
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    shares: Array = powers / powers.sum(axis=-1, keepdims=True)
    return shares


def _rms_norm(x: Array) -> tuple[Array, Array]:
    return x / math.sqrt(np.mean(x**2) + NORM_EPSILON), np.array(1e-5)


def _rope(x: Array, position: Array) -> tuple[Array, Array]:
    """Each head's neighbouring pairs turn by an angle that an f32 holds to about 1e-6."""
    angles = position * ROPE_BASE ** (-np.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)
    turned = x.view(np.complex128).reshape(HEADS, -1) * np.exp(1j * angles)
    return turned.view(np.float64).ravel(), np.array(1e-5 * position)


def _soft_max(x: Array) -> tuple[Array, Array]:
    return _softmax(x), 1e-4 * _softmax(x)


def _swiglu(gate: Array, up: Array) -> tuple[Array, Array]:
    expected = gate / (1 + np.exp(-gate)) * up
    return expected, 1e-5 * np.maximum(1, abs(expected))


# For one token's inputs, each gives the reference and its tolerance.
_BY_TOKEN: dict[str, Callable[..., tuple[Array, Array]]] = {
    "rms_norm": _rms_norm,
    "rope": _rope,
    "soft_max": _soft_max,
    "swiglu": _swiglu,
}

SUITE = Suite(name="llm", cases=cases, check=check, by_default=False)
