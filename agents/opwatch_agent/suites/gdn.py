"""The gated delta rule, with f16 inputs and state, and f32 sums and output.

Inputs and the output are [token, head, channel]. Each head's state M[c, j] starts a call at zero,
and each token takes it through these steps:

    M[c, j] = f16(M[c, j] decay[j])
    u[c]    = f16(0.5 (v[c] - sum over j of M[c, j] k[j]))
    M[c, j] = f16(M[c, j] + k[j] u[c])
    out[c]  = sum over j of M[c, j] q[j]
"""

import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opwatch_agent.errors import AgentError
from opwatch_agent.suites.checks import expect_close, expect_relative_l2, sample
from opwatch_agent.suites.model import Case, Facts, Options, Output, Suite
from opwatch_agent.wire import Device, Result

HEADS = 16
HEAD_SIZE = 128
WORKERS = 4
TOLERANCE = 1e-4
# The reference takes every token in turn, so its time bounds the sequence and the heads checked.
MOST_TOKENS = 16_384
_CHECKED_STEPS = HEADS * 256
# For each element of the state: a multiplication and three multiply-adds.
_OPERATIONS = 7

Halves = NDArray[np.float16]


class Inputs(NamedTuple):
    q: Halves
    k: Halves
    v: Halves
    decay: Halves


def output_shape(case: Case) -> tuple[int, int, int]:
    return case.count("tokens"), HEADS, HEAD_SIZE


def inputs(tokens: int) -> Inputs:
    i = np.arange(tokens * HEADS * HEAD_SIZE).reshape(tokens, HEADS, HEAD_SIZE)
    root = np.sqrt(np.float32(HEAD_SIZE))
    return Inputs(
        q=(_wave(np.sin, 0.013, i + 1) / root).astype(np.float16),
        k=(_wave(np.cos, 0.017, i + 3) / root).astype(np.float16),
        v=(0.2 * _wave(np.sin, 0.021, i)).astype(np.float16),
        decay=(0.92 + 0.04 * _wave(np.cos, 0.009, i)).astype(np.float16),
    )


def _wave(function: np.ufunc, rate: float, i: NDArray[Any]) -> NDArray[np.float32]:
    # NumPy's f32 sine differs between processors. Its f64 one, rounded, does not.
    angle = np.float32(rate) * i.astype(np.float32)
    wave: NDArray[np.float32] = function(angle, dtype=np.float64).astype(np.float32)
    return wave


def reference(given: Inputs) -> NDArray[np.float64]:
    """The output for any number of heads. Only the steps' own roundings to f16 are made."""
    tokens, heads, size = given.q.shape
    out, state = np.empty(given.q.shape), np.zeros((heads, size, size))
    for token in range(tokens):
        q, k, v, decay = (tensor[token, :, :, None].astype(np.float64) for tensor in given)
        state = _rounded(state * decay.mT)
        u = _rounded(0.5 * (v - state @ k))
        state = _rounded(state + u * k.mT)
        out[token] = (state @ q)[..., 0]
    return out


def _rounded(x: NDArray[np.float64]) -> NDArray[np.float64]:
    return x.astype(np.float16).astype(np.float64)


def cases(options: Options) -> list[Case]:
    tokens = options.tokens or (16 if options.quick else 128)
    if tokens > MOST_TOKENS:
        raise AgentError(
            f"gdn cannot check a sequence of {tokens:,} tokens", f"Ask for {MOST_TOKENS:,} at most."
        )
    workers = options.threads or len(options.cores) or WORKERS
    elements = tokens * HEADS * HEAD_SIZE
    moved = elements * (2 * len(Inputs._fields) + 4)
    return [
        Case(
            name="gdn",
            params={"tokens": tokens, "heads": HEADS, "workers": workers},
            bytes=moved,
            operations=_OPERATIONS * elements * HEAD_SIZE,
            memory=moved,
        )
    ]


def check(case: Case, output: Output, repetition: int) -> None:
    tokens = case.count("tokens")
    heads = sample(HEADS, most=max(2, _CHECKED_STEPS // tokens))
    expected = reference(Inputs(*(tensor[:, heads] for tensor in inputs(tokens))))
    actual = output.read(0, output.size).reshape(output_shape(case))[:, heads]
    for position, head in enumerate(heads):
        expect_close(actual[:, position], expected[:, position], TOLERANCE, f"head {head}")
    expect_relative_l2(actual, expected, TOLERANCE)


def repeatability(first: NDArray[np.generic], last: NDArray[np.generic]) -> Facts:
    a, b = first.astype(np.float64), last.astype(np.float64)
    with np.errstate(invalid="ignore"):
        cosine = a @ b / np.sqrt((a @ a) * (b @ b))
    return {"repeat_cosine": float(cosine)} if np.isfinite(cosine) else {}


def _timed(results: Sequence[Result]) -> list[tuple[Result, list[float], float]]:
    """Each right result, with its samples and its tokens a second."""
    return [
        (
            result,
            result.samples,
            int(str(result.params["tokens"])) / statistics.fmean(result.samples),
        )
        for result in results
        if result.status == "ok" and result.samples
    ]


def summary(results: Sequence[Result], device: Device) -> list[str]:
    return [
        f"gdn: {rate:,.0f} tokens/s from the mean time, "
        f"repeat_cosine {result.details['repeat_cosine']:.9f}"
        for result, _, rate in _timed(results)
    ]


def classic(results: Sequence[Result], device: Device) -> list[str]:
    return [
        "tokens={tokens} heads={heads} workers={workers} ".format_map(result.params)
        + f"mean_ms={1e3 * statistics.fmean(seconds):.6f} min_ms={1e3 * min(seconds):.6f} "
        f"max_ms={1e3 * max(seconds):.6f} tokens_per_second={rate:.3f} "
        f"repeat_cosine={result.details['repeat_cosine']:.9f}"
        for result, seconds, rate in _timed(results)
    ]


SUITE = Suite(
    name="gdn",
    cases=cases,
    check=check,
    repeatability=repeatability,
    summary=summary,
    classic=classic,
)
