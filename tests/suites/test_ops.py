import json

import numpy as np
import pytest

from opwatch_agent.backends import ArrayOutput
from opwatch_agent.suites import Options, WrongOutputError, generator, ops
from opwatch_agent.wire import Device, Result
from support import needs

GOLDEN = json.loads((needs.ROOT / "tests/golden/ops.json").read_text())["ops"]
CASES = {case.name: case for case in ops.cases(Options(batch=1))}


def reference(case):
    inputs = [generator.fill(np.empty(shape, np.float32)) for shape in ops.input_shapes(case)]
    if case.name == "flash_attn":
        heads = [ops.attention(inputs[0][0, :, :, head], ops.mask()) for head in range(ops.HEADS)]
        return np.stack(heads, axis=1).astype(np.float32)
    if case.name == "concat":
        return np.concatenate(inputs, axis=-1)
    return ops.gelu(*inputs).astype(np.float32) if case.name == "gelu_erf" else np.add(*inputs)


@pytest.mark.parametrize("name", ops.NAMES)
def test_the_check_takes_the_originals_output_and_nothing_slightly_off(name):
    case, golden = CASES[name], GOLDEN[name]
    out = reference(case).reshape(-1)
    assert [*ops.output_shape(case)[::-1], 1][:4] == golden["ne"]
    np.testing.assert_allclose(out[golden["indices"]], golden["values"], atol=2e-7, rtol=0)
    assert np.linalg.norm(out.astype(np.float64)) == pytest.approx(golden["l2"], rel=1e-6)
    ops.check(case, ArrayOutput(out), 0)
    for fault in (1e-3, np.nan):
        out[-1] += fault
        with pytest.raises(WrongOutputError):
            ops.check(case, ArrayOutput(out), 0)


def test_the_default_sizes_are_the_published_ones():
    add_bias, *_, attention = ops.cases(Options())
    assert (add_bias.params, add_bias.repetitions) == ({"batch": 200}, 50)
    assert (add_bias.bytes, add_bias.operations) == (1_926_766_592, 240_844_800)
    assert attention.params == {"batch": 200, "precision": "f32"}
    assert attention.operations == 4 * 64 * 16 * 200 * np.isfinite(ops.mask()).sum()


def test_the_classic_line_has_the_upper_middle_sample():
    result = Result(name="add_bias", unit="s", samples=[409e-6, 412e-6, 411e-6, 410e-6])
    wrong = result.model_copy(update={"status": "wrong"})
    assert ops.classic([result, wrong], Device(name="d")) == [
        '{"op":"add_bias","median_ms":0.4110,"min_ms":0.4090,"reps":4}'
    ]
