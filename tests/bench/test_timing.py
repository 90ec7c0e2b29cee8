"""How a user's function is called, in this process."""

import array
import concurrent.futures
import itertools
import time
from types import SimpleNamespace

import numpy as np
import pytest

from opwatch_agent.bench import Skip, Work, clocks, loop
from opwatch_agent.bench.cases import Case
from opwatch_agent.bench.measuring import measure_case
from opwatch_agent.bench.metrics import Meters
from opwatch_agent.bench.request import Request
from support import needs


class Clock:
    """Simulated time, which passes only when a call spends it."""

    def __init__(self):
        self.now = 0.0

    def spend(self, seconds, output=None):
        self.now += seconds
        return output


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    simulated = SimpleNamespace(monotonic=lambda: clock.now, perf_counter=lambda: clock.now)
    monkeypatch.setattr(loop, "time", simulated)
    monkeypatch.setattr(clocks, "time", simulated)
    return clock


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(loop, "TUNING_SECONDS", 0)


def measure(call, reps=None, **work):
    case = Case("suite", "case", "python", {}, lambda: Work(call, **work), {})
    request = Request(file=__file__, root="/", reps=reps)
    return measure_case(case, request, Meters([], []), lambda: None)


@pytest.mark.parametrize(
    "early",
    [[30.0], [30.0, 5.0], [0.5, 1e-4, 2.0], [0.05] * 20, [2e-3] * 90],
    ids=["compiles", "twice", "after profiling", "tunes", "tunes for long"],
)
def test_compiling_and_tuning_are_warmed_away(clock, early):
    costs = itertools.chain(early, itertools.repeat(1e-4))
    [result] = measure(lambda: clock.spend(next(costs)))
    assert result["samples"] == pytest.approx([1e-4] * 50)
    assert result["details"]["calls_per_sample"] >= 10
    assert (result["status"], result["verified"]) == ("ok", False)


def test_rivals_take_turns_with_the_kernel(clock):
    order = []

    def call(name, seconds):
        return lambda: clock.spend(seconds, order.append(name))

    own, rival = measure(call("a", 0.01), reps=4, against={"other": call("b", 0.03)})
    assert "".join(order[-8:]) == "abbaabba"
    assert (own["value"], rival["value"]) == pytest.approx((0.01, 0.03))
    assert (rival["backend"], rival["details"]["rival_of"]) == ("other", "python")


def test_a_rival_that_is_wrong_breaks_or_skips_leaves_the_kernel_its_result(brief):
    def absent():
        raise Skip("not installed")

    rivals = {"wrong": lambda: 3, "broken": lambda: 1 / 0, "absent": absent}
    results = measure(lambda: 2, reps=3, expect=2, against=rivals)
    assert [r["status"] for r in results] == ["ok", "wrong", "failed", "skipped"]
    assert results[2]["message"].startswith("ZeroDivisionError")


def test_reset_and_the_flush_come_before_every_call_and_are_not_timed(clock, monkeypatch):
    steps = []

    def step(name, seconds):
        return lambda *_: clock.spend(seconds, steps.append(name))

    flusher = SimpleNamespace(find=step("f", 0.01))
    monkeypatch.setattr(clocks, "_host_flush_buffer", lambda: flusher)
    clocks._host_flush_buffer.cache_clear = lambda: None
    [result] = measure(step("c", 1e-6), reps=3, reset=step("r", 0.01), flush_cache=True)
    assert "".join(steps).endswith("rfc" * 3)
    assert result["samples"] == pytest.approx([1e-6] * 3)


@pytest.mark.parametrize("wrap", [lambda a: a, lambda a: {"both": (1.0, [a])}])
def test_an_asynchronous_array_is_waited_for_after_every_call(brief, wrap):
    class Pending:
        def __init__(self):
            self.future = pool.submit(time.sleep, 0.0003)

        def block_until_ready(self):
            self.future.result()

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        [result] = measure(lambda: wrap(Pending()), reps=5)
    assert min(result["samples"]) >= 0.0003


def test_a_queue_that_the_output_does_not_show_is_waited_for_by_synchronize(clock):
    queue = []

    def synchronize():
        clock.spend(sum(queue))
        queue.clear()

    call = lambda: clock.spend(1e-4, queue.append(0.01))  # noqa: E731
    [result] = measure(call, reps=3, synchronize=synchronize)
    assert result["value"] == pytest.approx(0.0101)


def test_a_call_that_overwrites_its_input_needs_reset(brief):
    x = np.ones(4)
    work = {"call": lambda: np.add(x, 1, out=x), "expect": lambda: x + 1, "reps": 3}
    assert "give `reset`" in measure(**work)[0]["message"]
    assert measure(**work, reset=lambda: x.fill(1))[0]["verified"]


def test_an_unwritten_tail_cannot_pass_on_what_the_allocator_left_there(brief):
    free = [np.arange(8.0) for _ in range(2)]

    def all_but_the_last():
        free.append(free.pop(0))
        free[-1][:-1] = range(7)
        return free[-1]

    [result] = measure(all_but_the_last, reps=3, expect=np.arange(8.0))
    assert result["message"].startswith("output[7] is nan, not 7.")


@pytest.fixture(params=["array", "numpy", pytest.param("torch", marks=pytest.mark.slow)])
def out(request):
    if request.param == "torch":
        return needs.module("torch", "pip install torch").zeros(8)
    return np.zeros(8) if request.param == "numpy" else array.array("d", [0] * 8)


def filling(out, count):
    def fill():
        for index in range(count):
            out[index] = index
        return out

    return fill


@pytest.mark.parametrize(
    ("own", "rival", "statuses"),
    [(8, 8, ["ok", "ok"]), (8, 7, ["ok", "wrong"]), (7, 8, ["wrong", "ok"])],
)
def test_a_rival_cannot_fill_a_shared_output_for_another(brief, out, own, rival, statuses):
    filling(out, 8)()
    against = {"rival": filling(out, rival)}
    results = measure(filling(out, own), reps=3, expect=np.arange(8.0), against=against)
    assert [result["status"] for result in results] == statuses


def test_expect_cannot_fill_a_shared_output_for_the_kernel(brief, out):
    [result] = measure(filling(out, 7), reps=3, expect=filling(out, 8))
    assert result["message"].startswith("output[7] is nan, not 7.")


def test_an_input_that_rivals_change_in_place_is_restored_and_proves_nothing(brief):
    x = np.arange(8.0)

    def strict():
        return np.clip(np.asarray_chkfinite(x), 0, None, out=x)

    for rival in (lambda: np.abs(x, out=x), strict):
        work = {"expect": lambda: np.abs(x, out=x), "against": {"rival": rival}}
        results = measure(lambda: np.maximum(x, 0, out=x), reps=3, **work)
        assert [result["verified"] for result in results] == [True, True]
        assert x.tolist() == list(range(8))


def test_a_generator_is_refused_because_its_work_would_not_be_timed():
    with pytest.raises(TypeError, match="returned a generator"):
        measure(lambda: (n * n for n in range(9)))


def test_an_output_that_is_the_benchmarks_own_memory_is_not_poisoned(brief):
    x = np.arange(6.0).reshape(2, 3)
    assert measure(lambda: x.T, reps=3, expect=x.T.copy())[0]["verified"]
