"""The cpu backend's `ops`, `dot4` and `peak` kernels, for each instruction set."""

import json

import numpy as np
import pytest

from opwatch_agent.backends import UnsupportedError
from opwatch_agent.backends.cpu import allocate
from opwatch_agent.backends.cpu import ops as kernels
from opwatch_agent.suites import Options, dot4, ops, peak
from support import cpu_targets, needs

GOLDEN = json.loads((needs.ROOT / "tests/golden/ops.json").read_text())["ops"]
GUARD = 12345.0


@pytest.fixture(params=cpu_targets.ALL)
def target(request):
    return request.param


@pytest.fixture
def backend(target):
    return cpu_targets.backend(target, Options(threads=3))


def wide(*shape, scale=4):
    return np.random.default_rng(shape).normal(0, scale, shape).astype(np.float32)


def guarded(shape):
    """An output, and the elements right behind it, which no kernel may touch."""
    memory = allocate(int(np.prod(shape)) + 64)
    memory.fill(GUARD)
    return memory[:-64].reshape(shape), memory[-64:]


def computed(kernel):
    kernel.output.fill(0xFF)
    kernel.run(1)
    return kernel.output.read(0, kernel.output.size)


@pytest.mark.parametrize("case", ops.cases(Options(batch=1)), ids=ops.NAMES)
def test_ops_give_the_originals_outputs(case):
    out = computed(cpu_targets.backend("host").prepare(ops.SUITE, case)).astype(np.float64)
    golden = GOLDEN[case.name]
    tolerance = 1e-6 if case.name in ("gelu_erf", "flash_attn") else 0
    np.testing.assert_allclose(out[golden["indices"]], golden["values"], atol=tolerance, rtol=0)
    assert np.linalg.norm(out) == pytest.approx(golden["l2"], rel=1e-5)
    assert out.sum() == pytest.approx(golden["sum"], rel=1e-5)


@pytest.mark.parametrize("stores", [False, True], ids=["ordinary", "streaming"])
def test_memory_bound_ops_on_independent_wide_inputs(backend, stores, monkeypatch):
    monkeypatch.setattr(kernels, "with_faster_stores", lambda make: make(stores))
    tails = np.float32([0, -0.0, 1e-30, 6, -6, 1e30, -1e30, *np.linspace(-15, 15, 3000)])
    examples = {
        "add_bias": ([wide(7, 48), wide(48)], np.add),
        "add_res": ([wide(37, 27), wide(27, 37).reshape(37, 27)], np.add),
        "concat": ([wide(53, 18), wide(53, 10)], lambda *parts: np.hstack(parts)),
        "gelu_erf": ([tails], ops.gelu),
    }
    for name, (inputs, reference) in examples.items():
        expected = reference(*inputs)
        out, behind = guarded(expected.shape)
        computed(kernels.memory_bound(backend, name, inputs, out))
        tolerance = 2e-6 * np.maximum(1, abs(expected)) if name == "gelu_erf" else 0
        assert (abs(out - expected) <= tolerance).all(), name
        assert (behind == GUARD).all(), name


@pytest.mark.parametrize("tokens", [1, 103])
def test_attention_on_wide_inputs_with_any_mask(backend, tokens):
    qkv, mask = wide(2, tokens, 3, 2, 64, scale=2), wide(2, tokens, tokens).astype(np.float16)
    # The first batch item is causal. The second has holes, and its first keys are hidden.
    mask[0][np.triu_indices(tokens, 1)] = -np.inf
    mask[1, :, :-1][(mask[1, :, :-1] < -2) | (np.arange(tokens - 1) < 40)] = -np.inf
    out, behind = guarded((2, tokens, 2, 64))
    computed(kernels.attention(backend, qkv, mask, out))
    for item, head in np.ndindex(2, 2):
        expected = ops.attention(qkv[item, :, :, head], mask[item])
        assert np.linalg.norm(out[item, :, head] - expected) <= 1e-5 * np.linalg.norm(expected)
    assert (behind == GUARD).all()


@pytest.mark.parametrize("lanes", [1, 391])
def test_dot4_matches_bit_for_bit_on_every_lane(target, backend, lanes):
    instructions = {"avx2": None, "sse2": None, "arm-max": "sdot", "arm-a53": None}
    instructions["host"] = cpu_targets.host_dot_instruction()
    for case in dot4.cases(Options(lanes=lanes, steps=64)):
        try:
            kernel = backend.prepare(dot4.SUITE, case)
        except UnsupportedError:
            assert (case.name, instructions[target]) == ("dot4i", None)
            continue
        if case.name == "dot4i":
            assert kernel.details["instruction"] == instructions[target]
        kernel.reset(2)
        expected = dot4.reference(case.name, range(lanes), 64, 2)
        np.testing.assert_array_equal(computed(kernel), expected)


def test_peak_kernels_pass_their_check(backend):
    copy, fma = peak.cases(Options())
    for case in (copy.with_params(mib=1), fma.with_params(lanes=2503, steps=9)):
        kernel = backend.prepare(peak.SUITE, case)
        assert np.isfinite(computed(kernel)).all()
        peak.check(case, kernel.output, 0)
