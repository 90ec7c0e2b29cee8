import runpy
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opwatch.analysis.detector.steps import REACH, Step, find_steps, find_steps_in
from support import needs


def lognormal(rng, size):
    return rng.lognormal(0, 0.01, size)


def slow_outliers(rng, size):
    return lognormal(rng, size) * (1 + (rng.random(size) < 0.03) * rng.lognormal(-2, 1, size))


def two_modes(rng, size):
    return lognormal(rng, size) * np.where(rng.random(size) < 0.4, 1.06, 1)


def autocorrelated(rng, size):
    shocks = rng.normal(0, 0.015, size + 19)
    return np.exp(np.convolve(shocks, 0.5 ** np.arange(20), "valid"))


def timer_ticks(rng, size):
    return np.round(lognormal(rng, size) * rng.uniform(30, 31)) / 30


def constant(rng, size):
    return np.ones(size)


NOISES = [lognormal, slow_outliers, two_modes, autocorrelated, timer_ticks, constant]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def plateaus(rng, levels, lengths, noise=lognormal):
    return np.repeat(levels, lengths) * noise(rng, sum(lengths))


def indices(values):
    return [step.index for step in find_steps(values)]


def test_a_clear_step_has_one_index_and_its_levels_and_noise(rng):
    (step,) = find_steps(plateaus(rng, [100, 120], [80, 80]))
    assert (step.earliest, step.index, step.latest) == (80, 80, 80)
    assert (step.before, step.after) == pytest.approx((100, 120), rel=0.005)
    assert step.noise == pytest.approx(1.1, rel=0.2)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("level", [0.8, 1.25])
def test_a_step_either_way_is_found_in_every_kind_of_noise(rng, noise, level):
    assert indices(plateaus(rng, [1, level], [130, 70], noise)) == [130]


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(
    ("size", "trials"), [(8, 500), (15, 500), (30, 500), (53, 500), (300, 200)]
)
@pytest.mark.slow
def test_at_most_two_in_a_hundred_flat_series_show_a_step(rng, noise, size, trials):
    flat = [noise(rng, size) for _ in range(trials)]
    assert sum(map(bool, find_steps_in(flat))) <= 0.02 * trials


@pytest.mark.parametrize(
    "lengths",
    [[3, 60], [60, 3], [6, 6], [60, 5, 60], [60, 10, 60], [60, 8, 4], [20, 6, 6, 6, 6, 20]],
    ids=str,
)
def test_big_steps_are_found_near_the_ends_and_near_each_other(rng, lengths):
    levels = 1 + 0.25 * (np.arange(len(lengths)) % 2)
    assert indices(plateaus(rng, levels, lengths)) == np.cumsum(lengths)[:-1].tolist()


@pytest.mark.parametrize("noise", [lognormal, constant])
def test_every_stair_of_a_staircase_is_found(rng, noise):
    values = plateaus(rng, 1.2 ** np.arange(10), [50, *[10] * 8, 50], noise)
    assert indices(values) == list(range(50, 131, 10))


@pytest.mark.parametrize("lengths", [[60, 1, 0], [60, 2, 0], [0, 2, 60], [60, 4, 60]], ids=str)
def test_a_few_stray_points_are_no_level(rng, lengths):
    assert indices(plateaus(rng, [1, 3, 1], lengths)) == []


def test_a_brief_stop_on_the_way_down_hides_no_step(rng):
    assert indices(plateaus(rng, [0.6, 1, 0.62, 0.37], [80, 9, 4, 25])) == [80, 89, 93]


def test_two_outliers_among_the_newest_three_points_are_no_level(rng):
    assert indices(plateaus(rng, [1, 3, 1, 3], [60, 1, 1, 1])) == []


def test_the_range_of_a_faint_step_holds_the_truth(rng):
    faint = [
        plateaus(rng, [1, 1.035], [50, 50], noise)
        for noise in [lognormal, slow_outliers, two_modes, autocorrelated]
        for _ in range(150)
    ]
    steps = [step for of_series in find_steps_in(faint) for step in of_series]
    assert len(steps) > 450
    assert np.mean([step.earliest <= 50 <= step.latest for step in steps]) >= 0.98
    assert np.median([step.latest - step.earliest for step in steps]) <= 10


def test_a_quiet_series_may_wander_by_less_than_one_percent(rng):
    assert indices(plateaus(rng, [1, 1.007, 1.02], [60, 60, 60], constant)) == [120]


def test_a_small_detour_counts_only_if_it_lasts(rng):
    assert indices(plateaus(rng, [1, 1.015, 1], [60, 6, 60], constant)) == []
    assert indices(plateaus(rng, [1, 1.015, 1], [60, 20, 60], constant)) == [60, 80]


@pytest.mark.slow
def test_drift_is_not_chopped_into_steps(rng):
    drifts = [np.linspace(1, top, 300) * lognormal(rng, 300) for top in [1.05, 1.2, 2] * 10]
    assert np.mean([len(steps) for steps in find_steps_in(drifts)]) < 0.5
    assert indices(np.arange(300)) == indices(1.01 ** np.arange(300)) == []


def test_a_step_is_found_on_top_of_drift(rng):
    assert 100 in indices(np.linspace(1, 1.1, 200) * plateaus(rng, [1, 1.1], [100, 100]))


@pytest.mark.parametrize(
    ("before", "after"), [(0, 1), (4, 0), (-2, 2), (-3, -4), (5e-324, 1e-323), (-1.7e308, 1.7e308)]
)
def test_exact_levels_of_any_sign_and_size_are_reported_exactly(before, after):
    assert find_steps([before] * 9 + [after] * 9) == [Step(9, 9, 9, before, after, 0)]


@pytest.mark.parametrize("factor", [1e-300, 1e-9, 1e300, -1])
def test_the_unit_and_sign_do_not_matter(rng, factor):
    values = plateaus(rng, [1, 1.04, 0.9], [70, 70, 70], slow_outliers)
    assert len(indices(values)) == 2
    assert indices(values * factor) == indices(values)


def test_one_absurd_value_hides_nothing():
    assert find_steps([1] * 30 + [1e308] + [1] * 30 + [1.1] * 30) == [Step(61, 61, 61, 1, 1.1, 0)]


@pytest.mark.parametrize("values", [[], [1], [1, 1, 9, 9, 9], [0] * 300])
def test_too_little_to_go_on_gives_no_steps(values):
    assert find_steps(values) == []


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_values_that_are_not_finite_are_refused(bad):
    with pytest.raises(ValueError, match="finite"):
        find_steps([1, 2, bad])


@pytest.mark.filterwarnings("error")
@settings(max_examples=150, deadline=None, database=None)
@given(st.lists(st.tuples(st.floats(allow_nan=False, allow_infinity=False), st.integers(1, 12))))
@pytest.mark.slow
def test_any_finite_values_give_ordered_and_well_formed_steps(runs):
    values = [value for value, count in runs for _ in range(count)]
    steps = find_steps(values)
    assert [step.index for step in steps] == sorted({step.index for step in steps})
    for step in steps:
        assert 0 < step.earliest <= step.index <= step.latest < len(values)
        assert step.before != step.after
        assert step.noise >= 0


@settings(max_examples=60, deadline=None, database=None)
@given(seed=st.integers(0, 2**32), noise=st.sampled_from(NOISES))
@pytest.mark.slow
def test_a_step_depends_only_on_the_values_within_reach(seed, noise):
    rng = np.random.default_rng(seed)
    levels = np.cumprod(rng.lognormal(0, 0.05, 12))
    values = plateaus(rng, levels, rng.geometric(1 / 45, 12).tolist(), noise)
    steps = {step.index: step for step in find_steps(values)}
    probes = [*rng.permutation(list(steps))[:4], rng.integers(len(values))]
    for index in probes:
        start = max(index - REACH, 0)
        assert steps_by_index(values[start : index + REACH], start).get(index) == steps.get(index)

    # The server's use: one slice speaks for every index that is a whole reach inside it.
    start, stop = rng.integers(100), len(values) - rng.integers(100)
    part = steps_by_index(values[start:stop], start)
    for index in range(start + REACH, stop - REACH + 1):
        assert part.get(index) == steps.get(index)


def steps_by_index(values, start):
    moved = [
        replace(s, index=s.index + start, earliest=s.earliest + start, latest=s.latest + start)
        for s in find_steps(values)
    ]
    return {step.index: step for step in moved}


@pytest.mark.parametrize(
    ("name", "floors", "ceilings"),
    [("synthetic", {"f1": 0.87}, {"clean_alerted": 0.02}), ("latency", {"f1": 0.72}, {})],
)
@pytest.mark.slow
def test_the_labelled_series_score_as_promised(name, floors, ceilings):
    folder = needs.sample_data("steps")
    scoring = runpy.run_path(str(folder / "score.py"))
    series = scoring["read_lines"](folder / f"{name}.jsonl")
    detected = [
        {"id": row["id"], "changes": [step.index for step in steps]}
        for row, steps in zip(series, find_steps_in([row["values"] for row in series]), strict=True)
    ]
    scores = scoring["score"](series, detected)
    assert all(scores[key] >= floor for key, floor in floors.items()), scores
    assert all(scores[key] <= ceiling for key, ceiling in ceilings.items()), scores
