"""The llm suite's checks pass what ggml's rounding allows, and nothing much worse."""

import numpy as np
import pytest

from opwatch_agent.backends import ArrayOutput
from opwatch_agent.suites import Options, WrongOutputError, llm, quantised

QUICK = llm.cases(Options(quick=True))
PRODUCTS = {(c.params["type"], c.params["tokens"]): c for c in QUICK if c.name == "mul_mat"}


def product(case, stored, x=None):
    x = llm.inputs(case)[0] if x is None else x
    return ArrayOutput(np.float32(x @ quantised.dequantised(case.params["type"], stored).T))


@pytest.mark.parametrize(("kind", "tokens"), [key for key in PRODUCTS if key[0] != "f16"])
@pytest.mark.slow
def test_one_wrong_block_among_the_weights_fails(kind, tokens):
    case, size = PRODUCTS[kind, tokens], quantised.TYPES[kind].size
    stored, caught = llm.weights(case), 0
    llm.check(case, product(case, stored), 0)
    for row in range(3, 256, 8 if tokens == 1 else 32):
        damaged = stored.copy()
        damaged[row, 5 * size : 6 * size] = stored[row, :size]
        try:
            llm.check(case, product(case, damaged), 0)
        except WrongOutputError as error:
            caught += f"element {row} " in str(error)
    # With one token, a wrong block's sum is near the right one's in one case of five.
    assert caught == 8 if tokens > 1 else caught >= 22


@pytest.mark.parametrize("kind", quantised.TYPES)
def test_the_tolerance_covers_one_rounding_of_the_activations_and_not_a_coarser_one(kind):
    case = PRODUCTS[kind, 8]
    x, stored = llm.inputs(case)[0], llm.weights(case)
    error = np.random.default_rng(0).uniform(-0.5, 0.5, x.shape) * abs(x).max() / 127
    llm.check(case, product(case, stored, x + error), 0)
    with pytest.raises(WrongOutputError):
        llm.check(case, product(case, stored, x + 4 * error), 0)


@pytest.mark.parametrize("case", [c for c in QUICK if c.name != "mul_mat"], ids=lambda c: c.name)
def test_an_op_that_hands_on_its_input_fails(case):
    with pytest.raises(WrongOutputError):
        llm.check(case, ArrayOutput(llm.inputs(case)[0]), 0)


def test_the_published_cases_keep_their_weights_out_of_the_cache():
    cases = llm.cases(Options())
    assert len(cases) == 5 * 2 * 3 + 4 * 3 + 3
    q4_0 = next(case for case in cases if case.params.get("type") == "q4_0")
    assert (q4_0.bytes, q4_0.operations) == (4096 * 2304 + 4 * 8192, 2 * 4096**2)
    for case in cases:
        if case.name in ("mul_mat", "flash_attn"):
            assert case.memory > llm.COLD_BYTES > case.smaller.memory
