"""The cases of `postops`, its reference, and its check."""

import numpy as np
import pytest

from opwatch_agent.backends import ArrayOutput
from opwatch_agent.errors import AgentError
from opwatch_agent.suites import Options, WrongOutputError, postops
from opwatch_agent.suites.postops import verify
from opwatch_agent.suites.postops.dtypes import STORAGE, decode, encode
from support import chains

DEFAULTS = postops.cases(Options())


def right_output(case):
    return encode(verify.expected(case, np.arange(case.output.count)).values, case.output.dtype)


def check(case, output):
    postops.check(case, ArrayOutput(output), 0)


@pytest.mark.parametrize("layout", ["nchw", "nChw16c"])
@pytest.mark.parametrize("name", chains.GOLDEN)
def test_the_reference_gives_what_onednn_gave(name, layout):
    case, expected = chains.golden(name, layout=layout)
    np.testing.assert_allclose(right_output(case), expected, rtol=0, atol=1e-6)
    check(case, expected)


def test_the_default_cases_are_the_golden_chains_in_four_ways():
    golden = [chains.golden(name)[0] for name in chains.GOLDEN]
    assert [
        (c.name, c.params["dtype"], c.params["passes"], c.params["specialise"]) for c in DEFAULTS
    ] == [
        (entry.name, entry.source.dtype, passes, mode)
        for entry in golden
        for passes in ("fused", "separate")
        for mode in ("always", "never")
    ]
    assert {(c.params["shape"], c.params["layout"], c.repetitions) for c in DEFAULTS} == {
        ("32x64x56x56", "nchw", 20)
    }
    assert all(bool(case.compilations) == case.fused for case in DEFAULTS)


@pytest.mark.parametrize(
    ("options", "params"),
    [
        (Options(quick=True), ("f32", "nchw", "2x64x56x56")),
        (Options(batch=256, dtype="BF16", layout="aBx16b"), ("bf16", "nChw16c", "256x64x56x56")),
        (Options(layout="nwc"), ("f32", "nwc", "32x64x3136")),
        (Options(layout="ncdhw"), ("f32", "ncdhw", "32x64x4x28x28")),
    ],
)
def test_options_choose_the_source(options, params):
    assert tuple(postops.cases(options)[0].params.values())[:3] == params


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (Options(dtype="f64"), "'f64' is not a data type"),
        (Options(layout="strided"), "'strided' is not a layout"),
        (Options(layout="abcd16n"), "is not a layout"),
        (Options(chain=["relu", "sum+nope"]), "entry 2 of the chain"),
        (Options(batch=20_000), "up to 2,147,483,647 elements"),
    ],
)
def test_options_that_it_cannot_take_are_refused(options, cause):
    with pytest.raises(AgentError, match=cause):
        postops.cases(options)


def test_bytes_count_each_pass_over_each_tensor():
    chain, count = "add:f16:per_oc+sum+sum", 2 * 5 * 3 * 21
    assert chains.case(chain, dtype="s8").bytes == 3 * count + 2 * 5
    assert chains.case(chain, dtype="s8", fused=False).bytes == (5 + 9 + 6) * count + 2 * 5


def test_a_dw_gives_the_ceiling_of_its_input_over_its_stride():
    case = chains.case("dw:k3s2p1:s8+add:f32:per_tensor", (1, 2, 5, 8))
    assert (case.output.shape, case.output.dtype) == ((1, 2, 1, 3, 4), "s8")
    assert case.inputs[-1].shape == case.output.shape
    assert case.operations == 2 * 3 * 4 * (2 * 9 + 1)


def test_integers_round_half_to_even_and_saturate():
    values = np.array([-300, -2.5, -0.5, 0.5, 1.5, 2.5, 127.5, 300])
    assert encode(values, "s8").tolist() == [-128, -2, 0, 0, 2, 2, 127, 127]
    assert encode(values, "u8").tolist() == [0, 0, 0, 0, 2, 2, 128, 255]


def test_bf16_rounds_half_to_even():
    rounded = decode(encode(np.array([257.0, 259, -257.01]), "bf16"), "bf16")
    assert rounded.tolist() == [256, 260, -258]


@pytest.mark.parametrize("dtype", STORAGE)
def test_inputs_are_the_same_whole_or_sampled_and_no_divisor_is_zero(dtype):
    case = chains.case(f"div:{dtype}:per_tensor", (4, 8, 8, 32), dtype)
    source, divisor = (decode(case.data(tensor), dtype) for tensor in case.inputs)
    offsets = np.array([8191, 0, 77])
    np.testing.assert_array_equal(decode(case.data(case.source, offsets), dtype), source[offsets])
    assert np.abs(divisor).min() >= 1
    assert abs(np.corrcoef(source, divisor)[0, 1]) < 0.05


@pytest.mark.parametrize("dtype", STORAGE)
def test_the_check_allows_the_stated_error_and_no_more(dtype):
    case = chains.case("linear:0:100", dtype=dtype)
    output = right_output(case)
    allowed = {"f32": 0.999e-3, "f16": 1 / 16, "bf16": 1 / 2}.get(dtype, 1)
    output[300:301] = encode(np.array([100.0 + allowed]), dtype)
    check(case, output)
    output[300:301] = encode(np.array([100.0 + 2 * allowed]), dtype)
    with pytest.raises(WrongOutputError, match="from element 256: element 44 "):
        check(case, output)


@pytest.mark.parametrize("case", DEFAULTS[::4], ids=lambda case: case.name)
def test_no_default_chain_is_given_more_than_the_stated_tolerance(case):
    estimate = verify.expected(case, np.arange(0, case.output.count, 401))
    stated = 1e-5 * np.maximum(1, np.abs(estimate.values)) if case.output.dtype == "f32" else 1
    assert (verify.tolerance(estimate, case.output.dtype) <= stated).all()


def test_a_chain_that_magnifies_rounding_is_allowed_that_much():
    case = chains.case("linear:1:4096+linear:1:-4096")
    in_f32 = case.data(case.source) + np.float32(4096) - np.float32(4096)
    assert np.abs(in_f32 - right_output(case)).max() > 1e-4
    check(case, in_f32)
    with pytest.raises(WrongOutputError):
        check(case, in_f32 + np.float32(0.01))


@pytest.mark.parametrize("wrong", [np.nan, 1e-9])
def test_padding_must_be_zero(wrong):
    case = chains.case("linear:1:1", layout="nChw16c")
    output = right_output(case)
    output[-1] = wrong
    with pytest.raises(WrongOutputError):
        check(case, output)


def test_a_chain_that_overflows_everywhere_is_not_called_verified():
    case = chains.case("linear:0:3e38+linear:2+tanh", layout="nChw16c")
    with pytest.raises(WrongOutputError, match="cannot be verified"):
        check(case, right_output(case))
