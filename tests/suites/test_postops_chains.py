"""Reading chains and layouts, and the signatures that kernels are compiled from."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opwatch_agent.errors import AgentError
from opwatch_agent.suites.postops.chain import (
    Binary,
    Depthwise,
    Eltwise,
    Sum,
    Window,
    chain_text,
)
from opwatch_agent.suites.postops.layouts import AXES, Block, Layout, Tensor, parse_layout
from opwatch_agent.suites.postops.parser import parse_chain
from opwatch_agent.suites.postops.signature import NEVER, Signature
from support import chains


def keys(case):
    return [str(Signature.of(stage, case.modes)) for stage in case.stages]


def test_what_is_left_out_takes_its_default():
    assert parse_chain("sum+relu+add:s8+prelu") == (
        Sum(scale=1, zero_point=0, dtype=None),
        Eltwise("relu", alpha=0, beta=0, scale=1),
        Binary("add", "s8", mask=0, layout=None),
        Binary("prelu", "f32", mask=0),
    )


def test_a_layout_that_ends_like_an_exponent_does_not_swallow_the_next_entry():
    chain = parse_chain("add:f32:per_tensor:abcdE4e+relu", rank=5)
    assert chain_text(chain) == "add:f32:per_tensor:ncdhW4w+relu"


def test_every_field_is_read():
    assert parse_chain("sum:0.5:-3:u8+linear:2:0.25:4+div:bf16:3:nChw8c", "s8") == (
        Sum(0.5, -3, "u8"),
        Eltwise("linear", 2, 0.25, 4),
        Binary("div", "bf16", 3, Layout("nchw", (Block(8, "c"),))),
    )
    assert parse_chain("dw:k5s2p1:u8:f16:s32") == (Depthwise(Window(5, 2, 1), "u8", "f16", "s32"),)


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        (" SUM:1.0:0:f32 + Relu : -0 : 0 : 1\n", "sum+relu"),
        ("linear:1e+3:1E-7+linear:.5:3e+30", "linear:1000:1e-07+linear:0.5:3e30"),
        ("tanh:5:6:2+relu:0.1:9", "tanh:0:0:2+relu:0.1"),
        ("add:f32:2+mul:f32:15+min:u8:0:any", "add:f32:per_oc+mul:f32:per_tensor+min:u8"),
        ("eltwise_relu+binary_max:s8:per_dim_03", "relu+max:s8:9"),
        ("add:f32:per_tensor:axb+sub:f32:3:aBx16b", "add:f32:per_tensor:nhwc+sub:f32:3:nChw16c"),
        ("add:f32:7:NCW", "add:f32:per_tensor:ncw"),
        ("dw:k3s1p1:f32:f32:f32", "dw:k3s1p1"),
    ],
)
def test_every_spelling_of_a_chain_has_one_text(typed, clean):
    assert chain_text(parse_chain(typed)) == clean
    assert parse_chain(clean) == parse_chain(typed)


@pytest.mark.parametrize(
    ("before", "wrong", "after", "cause"),
    [
        ("sum+", "rleu", "+tanh", "did you mean relu?"),
        ("", "softmax", "", "choose from sum, relu"),
        ("relu + ", "relu:0,5", " + tanh", "alpha must be a number such as 0.5, not '0,5'"),
        ("linear:1e+3+", "swish:nan", "", "must be finite"),
        ("", "relu:1e", "+tanh", "alpha must be a number such as 0.5, not '1e'"),
        ("", "linear:1e39", "", "must be finite in f32"),
        ("", "relu:1:2:3:4", "", "is written relu[:alpha[:beta[:scale]]]"),
        ("", "relu::1", "", "is written"),
        ("relu+", "add", "", "is written add:dt[:mask[:layout]]"),
        ("", "add:f64", "", "'f64' is not a data type"),
        ("", "add:f32:16", "", "at most 15"),
        ("", "add:f32:8:ncw", "", "has 3 dimensions"),
        ("", "prelu:per_ic", "", "is not a mask"),
        ("", "add:f32:2:nchh", "", "is not a layout"),
        ("", "add:f32:2:ncdhw", "", "the output only 4"),
        ("", "add:f32:15:NChw2n2c2n2c2n", "", "has 5 blocks"),
        ("", "add:f32:15:nChw0c", "", "from 2 to 256"),
        ("", "clip:3:-2", "", "alpha must not be above beta"),
        ("", "sum:1:0.5", "", "whole number"),
        ("", "sum:1:0:s8", "", "size differs"),
        ("sum+", "sum:1:0:s32", "", "the same type"),
        ("", "dw:3x3", "", "as in dw:k3s2p1"),
        ("", "dw:k3s0p1", "", "from 1 to 15"),
        ("", "dw:k3s1p3", "", "smaller than the kernel"),
        ("dw:k3s1p1+relu+", "dw:k3s2p1", "", "at most one dw"),
        ("dw:k3s1p1+", "sum", "", "both dw and sum"),
        ("sum+", "dw:k3s1p1", "", "both dw and sum"),
        ("relu+" * 32, "tanh", "", "at most 32 entries"),
        ("relu+", "", "+tanh", "it is empty"),
        ("", "", "", "it is empty"),
    ],
)
def test_an_error_points_at_the_entry(before, wrong, after, cause):
    with pytest.raises(AgentError) as raised:
        parse_chain(before + wrong + after)
    message, text, pointer = str(raised.value).split("\n")
    assert message.startswith(f"entry {before.replace('e+', '').count('+') + 1} of the chain: ")
    assert cause in message
    assert text == f"  {before}{wrong}{after}"
    assert pointer == " " * (2 + len(before)) + "^" * max(len(wrong), 1)


def test_a_chain_too_long_to_name_a_case_is_refused():
    with pytest.raises(AgentError, match="The most is 1,000"):
        parse_chain("relu+" * 10**5)


WORDS = ["sum", "relu", "add", "dw", "f32", "k3s1p1", "nChw", "aBx", "per_dim_", "1e", "²", "٣"]


@given(st.lists(st.sampled_from([*WORDS, *"+:::-.019bcdx "])).map("".join))
def test_any_text_is_a_chain_that_round_trips_or_a_clear_error(text):
    try:
        chain = parse_chain(text)
    except AgentError as error:
        message = error.message
    else:
        assert parse_chain(chain_text(chain)) == chain
        return
    assert message.startswith("entry ")


@pytest.mark.parametrize(
    ("layout", "offset"),
    [("nchw", 4 * 42 + 2 * 7 + 5), ("nhwc", (2 * 7 + 5) * 10 + 4), ("nChw4c", (42 + 19) * 4)],
)
def test_a_layout_puts_an_element_where_its_name_says(layout, offset):
    tensor = Tensor("x", "f32", (2, 10, 1, 6, 7), parse_layout(layout))
    at = {axis: np.array([index]) for axis, index in zip(AXES, (0, 4, 0, 2, 5), strict=True)}
    assert tensor.offsets(at) == [offset]


@pytest.mark.parametrize("seed", range(40))
def test_offsets_agree_with_reshaping_and_transposing(seed):
    for tensor in chains.random_case(seed).inputs:
        numbers = np.arange(1, np.prod(tensor.shape) + 1).reshape(tensor.shape)
        at = dict(zip(AXES, np.indices(tensor.shape), strict=True))
        stored, offsets = chains.packed(tensor, numbers), tensor.offsets(at)
        assert stored.size == tensor.count
        np.testing.assert_array_equal(stored[offsets], numbers)
        np.testing.assert_equal(tensor.coordinates(offsets), at)


@settings(max_examples=200)
@given(st.integers(0, 10**6))
def test_the_texts_of_a_chain_and_of_its_signatures_round_trip(seed):
    case = chains.random_case(seed)
    chain = tuple(link.entry for link in case.links)
    assert parse_chain(case.name, case.source.dtype, len(case.source.layout.order)) == chain
    for stage in case.stages:
        signature = Signature.of(stage, case.modes)
        assert Signature.parse(str(signature)) == signature


@given(st.floats(width=32, allow_nan=False, allow_infinity=False))
def test_every_f32_constant_survives_the_canonical_text(alpha):
    (key,) = keys(chains.case(f"relu:{alpha!r}+tanh"))
    assert Signature.parse(key).terms[0].constants == (alpha, 1)


def test_the_canonical_text_holds_only_what_is_compiled_in():
    case = chains.case("sum:0.5+add:s8:per_oc+linear:0:2+mul:f16:per_tensor:nChw16c", layout="nhwc")
    assert keys(case) == [
        "f32>sum:0.5:0:f32+add:s8[c/c]+linear:0:2:1+mul:f16[ncdhw/16c]>f32[ncdhw/c]"
    ]
    assert keys(replace(case, modes=NEVER)) == ["f32>sum:*:*:f32+add:s8+linear:*:*:*+mul:f16>f32"]


@pytest.mark.parametrize(
    ("kind", "mode", "terms"),
    [
        ("scale", "always", "sum:2:*:f32+sum:0:*:f32+linear:*:*:1+linear:*:*:0"),
        ("scale", "if_zero", "sum:*:*:f32+sum:0:*:f32+linear:*:*:*+linear:*:*:0"),
        ("zero_point", "if_zero", "sum:*:0:f32+sum:*:*:f32+linear:*:*:*+linear:*:*:*"),
        ("alpha", "if_zero", "sum:*:*:f32+sum:*:*:f32+linear:0:*:*+linear:*:*:*"),
        ("beta", "always", "sum:*:*:f32+sum:*:*:f32+linear:*:5:*+linear:*:0:*"),
    ],
)
def test_each_kind_of_constant_has_its_own_mode(kind, mode, terms):
    case = chains.case("sum:2+sum:0:3+linear:0:5+linear:4:0:0")
    assert keys(replace(case, modes=replace(NEVER, **{kind: mode}))) == [f"f32>{terms}>f32"]


def test_a_chain_is_one_kernel_or_two_around_a_dw_or_one_for_each_pass():
    chain = "relu+tanh+dw:k3s2p1:u8+logistic"
    assert len(keys(chains.case("relu+tanh+sum"))) == 1
    assert keys(chains.case(chain, dtype="s8", mode="never")) == [
        "s8>relu:*:*+tanh:*>f32",
        "f32>dw:k3s2p1:s8:f32+logistic:*>u8",
    ]
    assert len(keys(chains.case(chain, fused=False))) == 4


def test_an_operand_of_lower_rank_is_widened_around_its_last_dimension():
    case = chains.case("add:f32:per_tensor:ncw+prelu:per_tensor", (2, 3, 4, 5, 6), layout="ncdhw")
    lower, slopes = case.inputs[1:]
    assert lower.shape == (2, 3, 1, 1, 6)
    assert str(slopes.layout) == "ndhwc"
