import json
from pathlib import Path

import numpy as np
import pytest

from opwatch_agent.backends import ArrayOutput
from opwatch_agent.backends.cpu import backend as cpu_backend
from opwatch_agent.backends.cpu.gdn import recurrence
from opwatch_agent.errors import AgentError
from opwatch_agent.host.processor import Core
from opwatch_agent.measure.timing import measure_case
from opwatch_agent.suites import Options, WrongOutputError, gdn
from opwatch_agent.wire import Device, Result
from support import cpu_targets
from support.processes import run

GOLDEN = {
    case["tokens"]: case
    for case in json.loads((Path(__file__).parents[1] / "golden/gdn.json").read_text())["cases"]
}


def computed(target, inputs, workers=2):
    kernel = recurrence(cpu_targets.backend(target), inputs, workers)
    kernel.output.fill(0xFF)
    kernel.run(1)
    return kernel.output.array, kernel.details


def measured(**options):
    options = Options(tokens=2, reps=2, **options)
    (result,) = measure_case(cpu_targets.backend("host", options), gdn.SUITE, *gdn.cases(options))
    return result


def assert_is_the_originals(output):
    golden = GOLDEN[len(output)]["output"]
    flat = output.ravel().astype(np.float64)
    np.testing.assert_allclose(flat[golden["indices"]], golden["values"], rtol=0, atol=1e-5)
    assert np.linalg.norm(flat) == pytest.approx(golden["l2"], rel=1e-5)
    assert flat.sum() == pytest.approx(golden["sum"], abs=1e-3)


def test_the_inputs_are_the_originals():
    firsts = GOLDEN[1]["inputs_first8"]
    for ours, name in zip(gdn.inputs(1), ("query", "key", "value", "factor"), strict=True):
        assert ours.ravel()[:8].tolist() == firsts[name]


@pytest.mark.parametrize("tokens", [1, 8])
def test_the_reference_gives_the_originals_output(tokens):
    assert_is_the_originals(gdn.reference(gdn.inputs(tokens)))


def test_the_kernel_gives_the_originals_output_at_the_published_size():
    assert_is_the_originals(computed("host", gdn.inputs(128))[0])


@pytest.mark.parametrize("target", cpu_targets.ALL)
def test_each_instruction_set_gives_the_originals_output(target):
    output, details = computed(target, gdn.inputs(8))
    assert_is_the_originals(output)
    gdn.check(*gdn.cases(Options(tokens=8)), ArrayOutput(output), 0)
    expected = {"avx2": "avx2-f16c", "arm-max": "neon-fp16", "arm-a53": "neon-f32"}
    assert details["arithmetic"] == expected.get(target, details["arithmetic"])


@pytest.mark.parametrize("target", cpu_targets.ALL)
@pytest.mark.parametrize("scale", [1, 2**-16], ids=["normal", "subnormal"])
def test_every_rounding_is_the_references_even_in_a_subnormal_state(target, scale):
    # With one key and one query channel a token, no sum has an order, so the answer is exact.
    random, shape = np.random.default_rng(1), (12, 3, gdn.HEAD_SIZE)
    channels = random.choice([0, 37, 127], (2, *shape[:2], 1))
    q, k = (np.arange(gdn.HEAD_SIZE) == channels) * random.choice([-0.75, 0.5, 1], (2, *shape))
    v, decay = scale * random.uniform(-2, 2, shape), random.uniform(0.5, 1, shape)
    inputs = gdn.Inputs(*(tensor.astype(np.float16) for tensor in (q, k, v, decay)))
    expected = gdn.reference(inputs)
    assert np.count_nonzero(expected) > expected.size / 2
    np.testing.assert_array_equal(computed(target, inputs)[0], expected)


def test_the_output_does_not_depend_on_the_number_of_workers():
    outputs = [computed("host", gdn.inputs(3), workers)[0] for workers in (1, 3, 17)]
    assert np.isfinite(outputs).all()
    assert all(np.array_equal(other, outputs[0]) for other in outputs)


def test_a_state_kept_in_higher_precision_is_a_wrong_answer(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(gdn, "_rounded", lambda x: x)
        unrounded = gdn.reference(gdn.inputs(8)).astype(np.float32)
    with pytest.raises(WrongOutputError, match="L2 norm"):
        gdn.check(*gdn.cases(Options(tokens=8)), ArrayOutput(unrounded), 0)


def test_one_wrong_element_is_found():
    output = gdn.reference(gdn.inputs(2)).astype(np.float32)
    output[1, 7, 5] += 2e-4
    with pytest.raises(WrongOutputError, match="head 7"):
        gdn.check(*gdn.cases(Options(tokens=2)), ArrayOutput(output), 0)


@pytest.mark.parametrize(
    ("options", "tokens", "workers"),
    [({}, 128, 4), ({"quick": True, "threads": 3}, 16, 3), ({"tokens": 5, "cores": "4-5"}, 5, 2)],
)
def test_the_case_follows_the_options(options, tokens, workers):
    (case,) = gdn.cases(Options(**options))
    assert case.params == {"tokens": tokens, "heads": 16, "workers": workers}


def test_a_sequence_too_long_to_check_is_refused():
    with pytest.raises(AgentError, match="16,384 at most"):
        gdn.cases(Options(tokens=gdn.MOST_TOKENS + 1))


def test_workers_go_to_the_fastest_cores_whatever_their_numbers(monkeypatch):
    big_then_little = [Core(n, 1024 if n > 3 else 400, False) for n in (4, 5, 6, 7, 0, 1, 2, 3)]
    monkeypatch.setattr(cpu_backend, "ranked_cores", lambda: big_then_little)
    assert measured().details["cores"] == "4,5,6,7"


def test_a_pinning_that_failed_is_reported_and_the_result_stands():
    result = measured(cores=(1023,))
    assert (result.status, result.details["pinned"]) == ("ok", False)
    assert "core 1023" in result.details["warning"]


def test_repeat_cosine_compares_the_first_and_last_outputs():
    assert measured().details["repeat_cosine"] == pytest.approx(1, abs=1e-12)
    cosine = gdn.repeatability(np.float32([1, 0]), np.float32([3, 4]))
    assert cosine == {"repeat_cosine": pytest.approx(0.6)}
    assert gdn.repeatability(np.float32([np.nan]), np.float32([1])) == {}


def test_the_classic_line_takes_its_rate_from_the_mean():
    result = Result(
        name="gdn",
        params=gdn.cases(Options())[0].params,
        unit="s",
        samples=[0.001, 0.001, 0.004],
        details={"repeat_cosine": 1.0},
    )
    wrong = result.model_copy(update={"status": "wrong"})
    assert gdn.classic([result, wrong], Device(name="board")) == [
        "tokens=128 heads=16 workers=4 mean_ms=2.000000 min_ms=1.000000 max_ms=4.000000 "
        "tokens_per_second=64000.000 repeat_cosine=1.000000000"
    ]


@pytest.mark.slow
def test_an_imported_classic_line_is_the_same_case(tmp_path):
    result = measured()
    log = tmp_path / "board.txt"
    log.write_text(*gdn.classic([result], Device(name="board")))
    (imported,) = json.loads(run("opwatch", "import", log, "--dry-run").stdout)["results"]
    assert (imported["suite"], imported["name"]) == (result.suite, result.name)
    assert imported["params"] == result.params
