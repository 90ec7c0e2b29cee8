import json

import numpy as np
import pytest

from opwatch_agent.suites import generator
from support import needs

GOLDEN = json.loads((needs.ROOT / "tests/golden/ops.json").read_text())


def stepped(count, state):
    for _ in range(count):
        state = (1664525 * state + 1013904223) % 2**32
        yield (state >> 8) / 2**24 - 0.5


def test_the_first_elements_are_the_originals():
    assert generator.values(8).tolist() == GOLDEN["lcg_first8"]


@pytest.mark.parametrize("seed", [12345, 54321])
def test_jumping_ahead_gives_what_stepping_does(seed):
    expected = list(stepped(70_001, seed))
    assert generator.values(70_001, seed).tolist() == expected
    assert generator.values(5, seed, start=65_534).tolist() == expected[65_534:65_539]
    assert generator.at([70_000, 0, 77], seed).tolist() == [expected[i] for i in (70_000, 0, 77)]


def test_the_two_ways_of_jumping_agree_past_32_bits():
    far = 5 * 2**32 + 12
    np.testing.assert_array_equal(generator.at([far, far + 1]), generator.values(2, start=far))
