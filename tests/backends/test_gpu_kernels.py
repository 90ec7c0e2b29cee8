"""The kernels that `cuda` and `opencl` share, run on each against references and the originals."""

import copy
import json
import math

import numpy as np
import pytest

from opwatch_agent.backends.gpu import gdn as gpu_gdn
from opwatch_agent.backends.gpu import ops as gpu_ops
from opwatch_agent.measure.timing import measure_case
from opwatch_agent.suites import Case, Options, dot4, elementwise, gdn, generator, ops, peak
from opwatch_agent.suites.checks import expect_close, expect_relative_l2
from opwatch_agent.suites.elementwise import Operand
from support import needs
from support.gpus import cuda, device, opencl, opencl_environment  # noqa: F401
from support.marks import slow_except

# ruff: noqa: F811


def golden(suite):
    return json.loads((needs.ROOT / "tests" / "golden" / f"{suite}.json").read_text())


def whole(buffer):
    return buffer.read(0, buffer.size)


def output(kernel, repetition=0):
    kernel.output.fill(0xFF)
    if kernel.reset:
        kernel.reset(repetition)
    assert kernel.run(1) > 0
    return whole(kernel.output)


def changed(backend, **traits):
    """The backend as it would be on a device with other traits."""
    other = copy.copy(backend)
    vars(other).update(traits)
    return other


def assert_measured(backend, suite, case):
    result = measure_case(backend, suite, case)[0]
    assert (result.status, result.verified) == ("ok", True), (case.params, result.message)


@pytest.mark.parametrize(("size", "seed"), [(1, generator.SEED), (100_003, 54321)])
def test_the_device_fills_a_buffer_as_the_host_does(device, size, seed):
    np.testing.assert_array_equal(whole(device.filled(size, seed)), generator.values(size, seed))


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32])
def test_one_poisoned_element_is_found_on_the_device(device, dtype):
    poison = np.frombuffer(b"\xa5" * 4, dtype)[:1]
    buffer = device.allocate(10_001, dtype)
    buffer.fill(0xA4)
    assert not buffer.holds(0xA5)
    buffer.write(poison, buffer.size - 1)
    assert buffer.holds(0xA5)


def test_a_copy_past_the_end_of_a_buffer_is_refused(device):
    buffer = device.allocate(4)
    with pytest.raises(IndexError):
        buffer.read(2, 3)
    with pytest.raises(IndexError):
        buffer.write(np.zeros(2), 3)


@pytest.mark.parametrize(
    "name", slow_except(ops.NAMES, "add_bias", "add_res", "gelu_erf", "concat")
)
def test_ops_match_ggml(device, name):
    (case,) = (case for case in ops.cases(Options(batch=1)) if case.name == name)
    kernel, expected = device.prepare(ops.SUITE, case), golden("ops")["ops"][case.name]
    actual = output(kernel).astype(np.float64)
    tolerance = 1e-6 if case.name in ("gelu_erf", "flash_attn") else 0
    expect_close(actual[expected["indices"]], np.array(expected["values"]), tolerance)
    assert np.linalg.norm(actual) == pytest.approx(expected["l2"], rel=1e-6)
    ops.check(case, kernel.output, 0)


@pytest.mark.parametrize("name", ["add_bias", "add_res", "gelu_erf", "concat"])
def test_ops_are_right_on_wide_independent_inputs(device, name):
    rng, case = np.random.default_rng(1), Case(name=name, params={"batch": 1})
    inputs = [rng.normal(0, 4, shape).astype(np.float32) for shape in ops.input_shapes(case)]
    inputs[0].flat[:6] = 0, 1e-30, 60, -60, 1e30, -1e30
    out = device.allocate(math.prod(ops.output_shape(case)))
    launch = gpu_ops.memory_bound(device, name, [*map(device.upload, inputs)], out)
    actual = output(device.kernel([launch], out))
    if name == "gelu_erf":
        expected = ops.gelu(inputs[0].ravel()[:200_000])
        expect_close(actual[:200_000], expected, ops.GELU_TOLERANCE * np.maximum(1, abs(expected)))
    else:
        expected = np.concatenate(inputs, -1) if name == "concat" else inputs[0] + inputs[1]
        np.testing.assert_array_equal(actual, expected.ravel())


def attend(backend, qkv, masks):
    out = backend.allocate(qkv.size // 3)
    launch = gpu_ops.attention(backend, backend.upload(qkv), backend.upload(masks), out)
    return output(backend.kernel([launch], out)).reshape(qkv[:, :, 0].shape)


@pytest.mark.parametrize("local_memory", [32 * 1024, 48 * 1024])
@pytest.mark.slow
def test_attention_is_right_for_any_mask(device, local_memory):
    rng, tokens = np.random.default_rng(2), ops.TOKENS
    qkv = rng.normal(0, 2, (2, tokens, 3, ops.HEADS, ops.HEAD_SIZE)).astype(np.float32)
    masks = rng.normal(0, 3, (2, tokens, tokens)).astype(np.float16)
    # A band, so that tiles are skipped first as well as last, and then one key for each query.
    masks[0][abs(np.arange(tokens)[:, None] - np.arange(tokens)) > 70] = -np.inf
    masks[1][np.eye(tokens)[rng.permutation(tokens)] == 0] = -np.inf
    actual = attend(changed(device, local_memory=local_memory), qkv, masks)
    for item, head in np.ndindex(2, ops.HEADS):
        expected = ops.attention(qkv[item, :, :, head], masks[item])
        expect_relative_l2(actual[item, :, head], expected, 1e-5, f"{item}, {head}")


@pytest.mark.slow
def test_attention_does_not_read_a_wholly_masked_tile(device):
    qkv = np.ones((1, ops.TOKENS, 3, ops.HEADS, ops.HEAD_SIZE), np.float32)
    masks = np.zeros((1, ops.TOKENS, ops.TOKENS), np.float16)
    qkv[:, 120:, 1:], masks[..., 100:] = np.nan, -np.inf
    np.testing.assert_allclose(attend(device, qkv, masks), 1, rtol=1e-5)


@pytest.mark.parametrize("name", ["alu", "dot4e"])
def test_dot4_matches_the_original(device, name):
    outputs, compared = {}, 0
    for row in golden("dot4")["cases"]:
        lanes = 256 if row["steps"] > 64 else 2**20
        if row["lane"] < lanes:
            if (key := (row["steps"], row["rep"])) not in outputs:
                case = Case(name=name, params={"lanes": lanes, "steps": row["steps"]})
                outputs[key] = output(device.prepare(dot4.SUITE, case), row["rep"])
            assert outputs[key][row["lane"]] == row["alu" if name == "alu" else "dot4"]
            compared += 1
    assert compared > 30


@pytest.mark.parametrize("name", ["alu", "dot4e"])
@pytest.mark.parametrize("lanes", [1, 1001])
@pytest.mark.slow
def test_dot4_is_right_for_any_lane_count_at_either_width(device, name, lanes):
    case = Case(name=name, params={"lanes": lanes, "steps": 37})
    for backend in (device, changed(device, vector_width=1)):
        actual = output(backend.prepare(dot4.SUITE, case), 2)
        np.testing.assert_array_equal(actual, dot4.reference(name, np.arange(lanes), 37, 2))


@pytest.mark.slow
def test_the_peak_kernels_are_right(device):
    fma = Case(name="fma", params={"lanes": 5001, "steps": 77}, operations=1, unit="FLOP/s")
    assert_measured(device, peak.SUITE, Case(name="copy", params={"mib": 1}))
    assert_measured(device, peak.SUITE, fma)
    assert_measured(changed(device, vector_width=1), peak.SUITE, fma)


@pytest.mark.parametrize("original", golden("gdn")["cases"], ids=lambda case: str(case["tokens"]))
def test_gdn_matches_the_original(device, original):
    (case,), expected = gdn.cases(Options(tokens=original["tokens"])), original["output"]
    kernel = device.prepare(gdn.SUITE, case)
    actual = output(kernel)
    expect_close(actual[expected["indices"]], np.array(expected["values"]), gdn.TOLERANCE)
    assert np.linalg.norm(actual) == pytest.approx(expected["l2"], rel=gdn.TOLERANCE)
    gdn.check(case, kernel.output, 0)


def test_gdn_keeps_a_subnormal_state(device):
    rng, shape = np.random.default_rng(3), (7, gdn.HEADS, gdn.HEAD_SIZE)
    spreads = {"q": (-1, 1), "k": (-0.1, 0.1), "v": (-2e-4, 2e-4), "decay": (0.5, 1)}
    given = gdn.Inputs(**{n: rng.uniform(*s, shape).astype(np.float16) for n, s in spreads.items()})
    actual = output(gpu_gdn.delta_rule(device, given)).reshape(shape)
    expect_relative_l2(actual, gdn.reference(given), 1e-3)


@pytest.mark.parametrize(
    "case",
    [case for case in elementwise.cases(Options(quick=True)) if case.name in ("sub", "chain")],
    ids=lambda case: "-".join(map(str, case.params.values())),
)
@pytest.mark.slow
def test_each_elementwise_layout_is_right(device, case):
    assert_measured(device, elementwise.SUITE, case)


def random_view(rng, ne, seed):
    within = tuple(int(size + rng.choice([0, 0, 1, 4])) for size in ne)
    view = Operand.of(ne, seed, within)
    spread = int(rng.choice([1, 1, 2]))
    return Operand(ne, tuple(spread * step for step in view.nb), seed)


def random_pair(seed):
    rng = np.random.default_rng(seed)
    second = (int(rng.choice([1, 3, 4, 8])), *map(int, rng.integers(1, 4, 3)))
    ne = tuple(int(size * rng.choice([1, 3, 4])) for size in second)
    return random_view(rng, ne, 1), random_view(rng, second, 2)


def viewed(operand):
    values = generator.values(operand.span, operand.seed)
    return np.lib.stride_tricks.as_strided(values, operand.ne[::-1], operand.nb[::-1])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *map(random_pair, range(8)),
        # Rows that lie end to end, in planes that do not.
        (Operand.of((16, 4, 3, 2), 1, (16, 4, 5, 2)), Operand.of((16, 4, 3, 2), 2, (16, 5, 3, 2))),
        (Operand.of((3, 1, 1, 1), 1), Operand.of((1, 1, 1, 1), 2)),
        (Operand.of((1001, 3, 1, 1), 1), Operand.of((1001, 3, 1, 1), 2)),
    ],
)
@pytest.mark.slow
def test_elementwise_agrees_with_numpy_on_any_view(device, first, second):
    case = elementwise.make_case("any", ("sub",), first, second)
    repeats = np.floor_divide(first.ne, second.ne)[::-1]
    expected = viewed(first) - np.tile(viewed(second), repeats)
    np.testing.assert_array_equal(output(device.prepare(elementwise.SUITE, case)), expected.ravel())
