"""Five operators of a small vision transformer.

Shapes here are NumPy's, outermost first: ggml's `ne` reversed.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opwatch_agent.suites import generator
from opwatch_agent.suites.checks import expect_close, expect_equal, expect_relative_l2, sample
from opwatch_agent.suites.model import Case, Options, Output, Suite
from opwatch_agent.wire import Device, Result

NAMES = ("add_bias", "add_res", "gelu_erf", "concat", "flash_attn")
FRAMES = 3
FRAME_TOKENS = 196
TOKENS = FRAMES * FRAME_TOKENS
HIDDEN = 2048
HEADS = 16
HEAD_SIZE = 64
CONCAT_WIDTHS = (18, 10)
GELU_TOLERANCE = 1e-5
# By flash_attn's `precision` param, which a backend sets to what it computes in.
ATTENTION_TOLERANCES = {"f32": 1e-5, "f16": 1e-2, "tf32": 1e-2}

Shape = tuple[int, ...]


def input_shapes(case: Case) -> list[Shape]:
    """The f32 inputs, each filled by the generator from its start. The mask is not among them."""
    batch = case.count("batch")
    shapes: dict[str, list[Shape]] = {
        "add_bias": [(batch, TOKENS, HIDDEN), (HIDDEN,)],
        "add_res": [(batch, TOKENS, sum(CONCAT_WIDTHS))] * 2,
        "gelu_erf": [(batch, TOKENS, HIDDEN)],
        "concat": [(batch, FRAMES, FRAME_TOKENS, width) for width in CONCAT_WIDTHS],
        "flash_attn": [(batch, TOKENS, 3, HEADS, HEAD_SIZE)],
    }
    return shapes[case.name]


def output_shape(case: Case) -> Shape:
    first = input_shapes(case)[0]
    if case.name == "concat":
        return (*first[:-1], sum(CONCAT_WIDTHS))
    if case.name == "flash_attn":
        return (*first[:2], HEADS, HEAD_SIZE)
    return first


def mask() -> NDArray[np.float16]:
    """flash_attn's mask, [query, key]. The input holds one copy for each batch item."""
    frame = np.arange(TOKENS) // FRAME_TOKENS
    return np.where(frame[None, :] > frame[:, None], -np.inf, 0).astype(np.float16)


def gelu(x: NDArray[Any]) -> NDArray[np.float64]:
    wide = x.astype(np.float64)
    erf: NDArray[np.float64] = np.vectorize(math.erf, otypes=[np.float64])(wide / math.sqrt(2))
    return 0.5 * wide * (1 + erf)


def attention(qkv: NDArray[Any], added: NDArray[Any]) -> NDArray[np.float64]:
    """One head in float64: `qkv` is [token, 3, channel], and `added` the mask."""
    q, k, v = qkv.astype(np.float64).transpose(1, 0, 2)
    scores = q @ k.T / math.sqrt(q.shape[1]) + added
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    result: NDArray[np.float64] = weights / weights.sum(axis=1, keepdims=True) @ v
    return result


def cases(options: Options) -> list[Case]:
    batch = options.batch or (2 if options.quick else 200)
    return [_case(name, batch) for name in NAMES]


def _case(name: str, batch: int) -> Case:
    sized = Case(name=name, params={"batch": batch})
    elements = math.prod(output_shape(sized))
    moved = 4 * (elements + sum(map(math.prod, input_shapes(sized))))
    operations = 0 if name == "concat" else elements
    if name == "flash_attn":
        sized = sized.with_params(precision="f32")
        moved += 2 * batch * TOKENS**2
        # A kernel may skip what is masked, so only the other pairs count.
        pairs = FRAME_TOKENS**2 * FRAMES * (FRAMES + 1) // 2
        operations = 4 * HEAD_SIZE * pairs * HEADS * batch
    return Case(
        name=name,
        params=sized.params,
        bytes=moved,
        operations=operations,
        memory=moved,
        repetitions=50,
    )


def check(case: Case, output: Output, repetition: int) -> None:
    if case.name == "flash_attn":
        _check_attention(case, output)
        return
    *outer, width = output_shape(case)
    widths = [shape[-1] for shape in input_shapes(case)]
    for row in sample(math.prod(outer)):
        actual, where = output.read(row * width, width), f"row {row}"
        inputs = [generator.values(size, start=row * size) for size in widths]
        match case.name:
            case "add_bias":
                expect_equal(actual, inputs[0] + generator.values(width), where)
            case "add_res":
                expect_equal(actual, inputs[0] + inputs[1], where)
            case "concat":
                expect_equal(actual, np.concatenate(inputs), where)
            case _:
                expected = gelu(inputs[0])
                expect_close(actual, expected, GELU_TOLERANCE * np.maximum(1, abs(expected)), where)


def _check_attention(case: Case, output: Output) -> None:
    tolerance = ATTENTION_TOLERANCES[str(case.params["precision"])]
    size = TOKENS * HEADS * HEAD_SIZE
    for pair in sample(case.count("batch") * HEADS, most=8):
        item, head = divmod(pair, HEADS)
        qkv = generator.values(3 * size, start=3 * size * item).reshape(TOKENS, 3, HEADS, HEAD_SIZE)
        actual = output.read(item * size, size).reshape(TOKENS, HEADS, HEAD_SIZE)[:, head]
        expected = attention(qkv[:, :, head], mask())
        expect_relative_l2(actual, expected, tolerance, f"batch item {item}, head {head}")


def classic(results: Sequence[Result], device: Device) -> list[str]:
    lines = []
    for result in results:
        # The line has no room for a verdict or a launch mode.
        if result.status == "ok" and result.samples and "launch" not in result.params:
            ms = sorted(1e3 * seconds for seconds in result.samples)
            lines.append(
                f'{{"op":"{result.name}","median_ms":{ms[len(ms) // 2]:.4f},'
                f'"min_ms":{ms[0]:.4f},"reps":{len(ms)}}}'
            )
    return lines


SUITE = Suite(name="ops", cases=cases, check=check, classic=classic)
