"""Comparing outputs, as each library gives them."""

import array
import ctypes
import math
from collections import namedtuple

import numpy as np
import pytest

from opwatch_agent.bench.checks import Reference
from support import needs

pytestmark = pytest.mark.filterwarnings("ignore:invalid value")


def difference(output, expected, rtol=None, atol=None):
    return Reference(expected, rtol, atol).difference(output)


@pytest.fixture(params=["list", "numpy", pytest.param("torch", marks=pytest.mark.slow)])
def make(request):
    """Turns nested lists into one library's array, with 64-bit elements."""
    if request.param == "torch":
        torch = needs.module("torch", "pip install torch")
        return lambda values: torch.from_numpy(np.array(values))
    return np.array if request.param == "numpy" else list


def test_the_worst_element_is_named_with_its_place(make):
    expected = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]
    output = make([[1.0, 2.5, 3.0], [4.0, 5.0, 9.0]])
    for reference in (expected, np.array(expected), make(expected)):
        assert difference(make(expected), reference) is None
        assert difference(output, reference).startswith(
            "output[1, 2] is 9, not 6. It is the worst of 2 of 6 elements"
        )


@pytest.mark.parametrize(
    ("got", "wanted", "close"),
    [
        (math.nan, math.nan, False),
        (math.nan, 1.0, False),
        (1.0, math.nan, False),
        (1.0, math.inf, False),
        (-math.inf, math.inf, False),
        (math.inf, math.inf, True),
    ],
)
def test_nan_is_never_close_and_infinity_only_to_itself(make, got, wanted, close):
    message = difference(make([2.0, got]), make([1.0, wanted]), rtol=10, atol=10)
    assert message is None if close else message.startswith("output[1] is")


def test_integers_are_compared_exactly(make):
    assert "1 of 2 elements that differ." in difference(make([1, 2**60]), make([1, 2**60 + 1]))
    assert difference(make([True, False]), make([True, True]))
    assert difference(make([3, 4]), make([3, 5]), atol=1) is None


def test_complex_numbers_are_compared_whole(make):
    assert difference(make([1 + 1j]), make([1 + 1j + 1e-12])) is None
    assert difference(make([1 + 1j]), make([1 - 1j]))


@pytest.mark.parametrize(("dtype", "too_much"), [("f2", 3e-2), ("f4", 3e-4), ("f8", 1e-7)])
def test_the_default_tolerance_follows_the_data_type(dtype, too_much):
    exact = np.random.default_rng(0).normal(size=1000)
    assert difference(exact.astype(dtype), exact) is None
    assert difference(exact, exact.astype(dtype)) is None
    assert difference((exact * (1 + too_much)).astype(dtype), exact)
    assert difference((exact * (1 + too_much)).astype(dtype), exact, rtol=2 * too_much) is None


def test_a_long_sum_in_single_precision_is_right():
    a, b = np.random.default_rng(0).normal(size=(2, 64, 4096)).astype("f4")
    one_by_one = np.cumsum(a[:, None] * b[None, :16], axis=2, dtype="f4")[..., -1]
    assert difference(one_by_one, a.astype("f8") @ b[:16].T) is None


def test_neither_small_values_nor_a_huge_one_hide_a_wrong_tail():
    expected = np.full(600_000, 1e-7)
    expected[0] = 1e9
    output = expected.astype("f4")
    output[-1] = 0
    assert difference(output, expected).startswith("output[599999] is 0, not 1e-07.")


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float8_e4m3fn"])
def test_pytorchs_narrow_types_are_read(dtype):
    torch = needs.module("torch", "pip install torch")
    exact = torch.softmax(torch.randn(8, 64, generator=torch.Generator().manual_seed(0)), -1).T
    narrow = exact.requires_grad_().to(getattr(torch, dtype))
    assert difference(narrow, exact.double()) is None
    assert difference(exact.double(), narrow) is None
    assert difference(narrow, 2 * exact)


def test_buffers_keep_their_precision():
    third = [1 / 3, 2 / 3]
    for buffer in (array.array("f", third), (ctypes.c_float * 2)(*third)):
        assert difference(buffer, third) is None
        assert difference(buffer, [1 / 3, 0.6]).startswith("output[1] is 0.66")
    assert difference(bytearray(b"abc"), b"abd").startswith("output[2] is 99, not 100.")


def test_several_outputs_are_checked_each_by_its_own_type():
    pair = namedtuple("pair", "values indices")
    expected = {"top": pair(np.array([0.1]), np.array([7])), "name": "k"}
    assert difference({"top": (np.array([0.1], "f2"), [7]), "name": "k"}, expected) is None
    wrong = difference({"top": ([0.1], [8]), "name": "k"}, expected)
    assert wrong.startswith("output['top'][1][0] is 8, not 7.")
    assert difference({**expected, "name": "j"}, expected) == "output['name'] is 'j', not 'k'"


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (np.zeros((1, 3)), "output has the shape (1, 3), not (3,)"),
        (0.0, "output has the shape (), not (3,)"),
        (None, "the call returned None"),
        ("000", "output is '000', not an array of shape (3,)"),
        ((np.zeros(3),) * 2, "returned 2 values (output[0], output[1]), and `expect` one value"),
    ],
)
def test_an_output_of_another_form_is_wrong(output, message):
    assert message in difference(output, np.zeros(3))


def test_text_sequences_and_sparse_matrices_are_compared_too():
    sparse = needs.module("scipy.sparse", "pip install scipy")
    assert difference(np.array(["a", "b"]), np.array(["a", "b"])) is None
    assert difference(np.array(["a", "b"]), np.array(["a", "c"]))
    assert difference(range(3), [0, 1, 2]) is None
    assert difference(sparse.csr_array(np.eye(2)), np.ones((2, 2))).startswith("output[0, 1] is 0")


def test_the_reference_is_a_copy(make):
    shared = make([1.0, 2.0])
    reference = Reference(shared, None, None)
    shared[0] = 5.0
    assert reference.difference(shared)


def test_a_masks_filler_does_not_widen_the_tolerance_of_the_other_elements():
    scores = np.random.default_rng(0).normal(size=(64, 64)).astype("float32")
    mask = np.tril(np.ones((64, 64), bool), -8)
    assert difference(np.where(mask, scores + 1, -1e9), np.where(mask, scores, -1e9))
