"""Where the time went: the arithmetic on given samples, and perf on real programs."""

import pytest

from opwatch_agent.explain import artifacts, document, sampling, tools
from opwatch_agent.explain.added_time import Sampled
from opwatch_agent.explain.sampling import Samples
from support.builds import need_perf

SOURCE = """
float expf(float);
float cold(float x, float y) { return x COLD y; }
float hot(float x) { return x * x HOT; }
float steady(float x) { return x - 1; }
"""
BENCH = """#define KEPT __attribute__((noipa))
KEPT float steady(float x) { for (int i = 0; i < 40; i++) x = x * .9f + 1; return x; }
KEPT float step(float x) { for (int i = 0; i < STEPS; i++) x = 1 + 1 / x; return x; }
int main() { float x = 2; for (int i = 0; i < 1000000; i++) x = step(steady(x)); return x < 0; }
"""


@pytest.fixture
def explain_with(compile_c):
    old = compile_c("old/k.so", SOURCE.replace("COLD", "*").replace("HOT", ""))
    new = compile_c("new/k.so", SOURCE.replace("COLD", "/").replace("HOT", "+ expf(x)"))

    def samples(counts):
        places = {"expf": ("libm.so", "__expf_fma"), "python": ("python3", None)}
        return Samples({places.get(name, ("k.so", name)): n for name, n in counts.items()}, 0.001)

    def explain(before, after, *more):
        sampled = Sampled(samples(before), samples(after), *more)
        return document.explain(*artifacts.files_of(old, new), document.Detail(), sampled)

    return explain


def test_code_that_changed_and_gained_ranks_first(explain_with):
    explanation = explain_with(
        {"hot": 1000, "steady": 1000}, {"hot": 1200, "expf": 800, "steady": 1030}
    )
    hot, outside, cold = (clue.text for clue in explanation.clues)
    assert hot.startswith("hot now calls expf")
    assert hot.endswith(
        "It takes 20% of the added time. It calls __expf_fma, which takes 80% of the added time."
    )
    assert outside == "__expf_fma in libm.so, outside the artifacts, takes 80% of the added time."
    assert cold == "cold has 1 division where it had none. No sample fell in it."
    assert [function.added_share for function in explanation.functions] == [
        pytest.approx(0.2),
        None,
    ]


def test_hot_code_that_is_identical_is_called_so(explain_with):
    explanation = explain_with({"hot": 100, "steady": 1000}, {"hot": 100, "steady": 2000})
    assert explanation.leading().startswith(
        "steady takes 100% of the added time, but its code is identical"
    )


def test_an_improvement_has_shares_of_the_time_saved(explain_with):
    explanation = explain_with({"hot": 2000, "steady": 500}, {"hot": 1000, "steady": 500}, 0.6)
    assert explanation.leading().endswith("It accounts for 100% of the time saved.")


def test_a_bench_of_a_set_length_is_scaled_only_by_a_measured_slowdown(explain_with):
    before, after = {"hot": 1000, "steady": 1000}, {"hot": 1500, "steady": 500}
    scaled = explain_with(before, after, 2.0)
    assert scaled.leading().endswith("It takes 100% of the added time.")
    assert (scaled.profile.after, "estimates" in scaled.profile.note) == (pytest.approx(4), True)
    unscaled = explain_with(before, after)
    assert unscaled.leading().endswith("It takes 75% of the bench's time.")
    assert {time.added_share for time in unscaled.profile.functions} == {None}
    assert "no clear difference" in unscaled.profile.note


def test_the_harness_is_left_out_of_its_cases_time(explain_with):
    samples = {"hot": 500, "python": 3000}
    [time] = explain_with(samples, samples, 1.5, True).profile.functions
    assert (time.name, time.after, time.added_share) == ("hot", pytest.approx(0.75), 1)


def test_without_perf_it_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setattr(tools.shutil, "which", lambda *_, **__: None)
    with pytest.raises(tools.ToolError, match=r"perf is not installed \(apt install linux-perf\)"):
        sampling.sample("true", tmp_path, {}, None)


@pytest.mark.slow
def test_perf_finds_the_function_that_gained(compile_c):
    need_perf()
    old, new = (
        compile_c(f"{steps}/bench", BENCH, f"gcc -O2 -DSTEPS={steps}") for steps in (20, 90)
    )
    sampled = Sampled(*(sampling.sample("./bench", path.parent, {}, 60) for path in (old, new)))
    explanation = document.explain(*artifacts.files_of(old, new), document.Detail(), sampled)
    assert explanation.leading().startswith(
        "step differs only in constants: 20 became 90. It takes"
    )
    assert explanation.functions[0].added_share > 0.6
    with pytest.raises(tools.ToolError, match="under perf the bench exited with status 3"):
        sampling.sample("exit 3", old.parent, {}, 60)
