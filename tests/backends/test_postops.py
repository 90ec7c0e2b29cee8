"""The `postops` suite on each backend: its results."""

import numpy as np
import pytest

from opwatch_agent.backends.torch import TorchBackend
from opwatch_agent.measure.timing import measure_case
from opwatch_agent.suites import Options
from opwatch_agent.suites.postops import SUITE
from opwatch_agent.suites.postops.chain import FUNCTIONS
from opwatch_agent.suites.postops.dtypes import STORAGE, decode, encode
from support import chains, cpu_targets, needs
from support.gpus import cuda, opencl, opencl_environment  # noqa: F401

TWICE = Options(reps=2, threads=3)
CUDA, TORCH_CUDA = (pytest.param(name, marks=pytest.mark.gpu) for name in ("cuda", "torch-CUDA0"))
# PoCL takes seconds to compile each chain.
OPENCL = pytest.param("opencl", marks=pytest.mark.slow)
MAIN = ["host", OPENCL, "torch-CPU", CUDA, TORCH_CUDA]
OTHER_PROCESSORS = ["avx2", "sse2", "arm-a53"]
EVERYWHERE = [*MAIN, *OTHER_PROCESSORS]
# In an order in which none hides the ones before it.
BINARIES = ("max", "min", "mul", "div", "add", "sub")
_OPENED = {}


@pytest.fixture
def backend(request):
    """Opened once, so that tests share its compiled kernels."""
    name = request.param
    if name in ("opencl", "cuda"):
        return request.getfixturevalue(name)
    if name not in _OPENED:
        _OPENED[name] = open_torch(name) if "torch" in name else cpu_targets.backend(name, TWICE)
    return _OPENED[name]


def open_torch(name):
    needs.module("torch", "pip install torch")
    slots = {f"torch-{slot.name}": slot for slot in TorchBackend.slots()}
    if name not in slots:
        pytest.skip(f"needs a PyTorch that offers {name.removeprefix('torch-')}")
    return TorchBackend(slots[name], Options(reps=2, threads=1))


def on(*names):
    return pytest.mark.parametrize("backend", names, indirect=True)


def expect_golden(backend, name, **how):
    case, expected = chains.golden(name, **how)
    # For the integer case this asks for equality.
    np.testing.assert_allclose(chains.output_of(backend, case), expected, rtol=0, atol=2e-6)


@on(*MAIN, "arm-a53")
@pytest.mark.parametrize("name", chains.GOLDEN)
def test_the_outputs_of_onednn_are_matched_with_and_without_blocks(backend, name):
    for layout in ("nchw", "nChw16c"):
        expect_golden(backend, name, mode="never", layout=layout)


@on("host", CUDA)
@pytest.mark.parametrize("name", chains.GOLDEN)
@pytest.mark.slow
def test_they_are_matched_with_everything_compiled_in_and_as_separate_passes(backend, name):
    expect_golden(backend, name, mode="always")
    expect_golden(backend, name, mode="never", fused=False)


@pytest.mark.parametrize(
    ("backend", "seeds"),
    [
        ("host", range(9)),
        pytest.param("opencl", range(12, 16), marks=pytest.mark.slow),
        ("avx2", range(22, 23)),
        ("sse2", range(24, 25)),
        ("arm-a53", range(26, 28)),
        ("torch-CPU", range(40)),
        pytest.param("cuda", range(60), marks=pytest.mark.gpu),
        pytest.param("torch-CUDA0", range(60), marks=pytest.mark.gpu),
    ],
    indirect=["backend"],
    ids=str,
)
@pytest.mark.slow
def test_random_chains_match_the_reference(backend, seeds):
    for seed in seeds:
        chains.verify(backend, chains.random_case(seed))


@on("host", OPENCL, CUDA)
@pytest.mark.slow
def test_one_kernel_takes_any_layouts_at_run_time(backend):
    for case in chains.random_arrangements("add:f32:{}+gelu_erf+mul:f32:{}", count=30):
        chains.verify(backend, case)


@on("host", OPENCL, CUDA, "torch-CPU")
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.slow
def test_a_dw_takes_any_layout_and_size(backend, stride):
    for case in chains.random_arrangements(f"relu+dw:k3s{stride}p1+hardswish:0.25:0.5", count=20):
        chains.verify(backend, case)


@on("host", CUDA)
@pytest.mark.slow
def test_each_function_is_right_from_tiny_to_huge_inputs(backend):
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 2000), np.linspace(0, 12, 4000)])
    source = np.concatenate([sizes, -sizes])
    for name in FUNCTIONS:
        case = chains.case(f"{name}:0.3:0.5:2", (1, 1, 1, source.size), mode="never")
        chains.verify(backend, chains.given(case, source=source))


@on(*EVERYWHERE)
def test_a_chain_of_32_has_every_entry_and_every_type_of_operand(backend):
    functions = [f"{name}:0.75:1.5:1.25" for name in FUNCTIONS]
    binaries = [f"{name}:{dtype}:per_tensor" for name, dtype in zip(BINARIES, STORAGE, strict=True)]
    chain = "+".join(
        [*[f"{function}+sum:0.5:1" for function in functions], "prelu:per_oc", *binaries]
    )
    chain += "+linear:1.01:0.1" * 7
    case = chains.case(chain, (2, 3, 5, 7))
    assert len(case.links) == 32
    chains.verify(backend, case)


@on(*EVERYWHERE)
@pytest.mark.parametrize("dtype", ["f16", "bf16", "s32", "s8", "u8"])
def test_an_output_rounds_half_to_even_and_saturates_or_overflows(backend, dtype):
    ties = np.concatenate(
        [np.arange(-300, 300) + 0.5, np.arange(2040, 2060), np.arange(8) * 2**-25]
    )
    edges = [65519, 65520, 2**23 - 0.5, 2**23 + 1, 2**24 + 2, 2**31, 1e20]
    scatter = np.geomspace(1e-9, 1e10, 500)
    values = np.concatenate([ties, edges, scatter, np.negative(edges), -scatter]).astype(np.float32)
    case = chains.case("add:f32:per_tensor", (1, 1, 1, values.size), dtype)
    output = chains.output_of(backend, chains.given(case, source=0 * values, operand0=values))
    with np.errstate(over="ignore"):
        expected = encode(values.astype(np.float64), dtype)
    np.testing.assert_array_equal(decode(output, dtype), decode(expected, dtype))


@on("host", "torch-CPU", CUDA)
def test_sum_can_read_a_signed_output_as_unsigned(backend):
    case = chains.case("sum:1:128:u8", (1, 1, 1, 3), "s8")
    case = chains.given(case, source=[1, 1, 1], previous=[0, 200, 255])
    assert chains.output_of(backend, case).tolist() == [-127, 73, 127]


@on(*MAIN)
def test_the_previous_output_is_restored_before_each_call(backend):
    case = chains.case("sum:0.5+relu:0.1", mode="never")
    (result,) = measure_case(backend, SUITE, case)
    assert (result.verified, result.details["calls_per_sample"]) == (True, 1)
