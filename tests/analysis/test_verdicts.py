import numpy as np
import pytest

from opwatch.analysis.model import Rule
from opwatch.analysis.verdicts.decision import Case
from opwatch.analysis.verdicts.judging import HISTORY, judge, judge_together
from support.series import LOWER, noisy, series

FLAT = noisy((1, 30))


def judged(history, head, rule=LOWER, **fields):
    *earlier, newest = series([*history, head], **fields)
    return judge(earlier, newest, rule)


def verdict(*args, **fields):
    return judged(*args, **fields).verdict


def verdicts_alone(rows, **fields):
    """The verdict on each row's last value. Series without siblings say nothing of each other."""
    cases = [
        Case(history, head, LOWER) for row in rows for *history, head in [series(row, **fields)]
    ]
    return [judgement.verdict for judgement in judge_together(cases)]


@pytest.mark.parametrize(
    ("head", "better", "expected"),
    [
        (1.2, "lower", "regression"),
        (0.8, "lower", "improvement"),
        (1.2, "higher", "improvement"),
        (0.8, "higher", "regression"),
        (1.01, "lower", "unchanged"),
    ],
)
def test_direction_belongs_to_the_metric(head, better, expected):
    assert verdict(FLAT, head, Rule(better)) == expected


@pytest.mark.parametrize(
    ("history", "head", "expected"),
    [
        (FLAT, "wrong", "wrong"),
        (FLAT, "failed", "failed"),
        (FLAT, "skipped", "missing"),
        ([], 1.0, "new"),
        (["failed"], 1.0, "new"),
        ([*FLAT, "failed", "skipped"], 1.2, "regression"),
        ([None], None, "unchanged"),
    ],
)
def test_points_without_a_value_get_their_own_verdicts(history, head, expected):
    assert verdict(history, head) == expected


def test_the_baseline_is_thirty_points_and_the_noise_is_in_the_unit():
    judgement = judged(noisy((200, 80)), 200.0)
    assert judgement.baseline == tuple(range(50, 80))
    assert judgement.level == pytest.approx(200, rel=0.01)
    assert judgement.noise == pytest.approx(2, rel=0.25)
    assert judgement.basis == "history"


@pytest.mark.parametrize("since", [2, 3, 12])
def test_the_baseline_starts_at_the_last_step(since):
    history = noisy((1, 30), (1.5, since))
    assert judged(history, 1.5).baseline == tuple(range(30, 30 + since))
    assert [verdict(history, head) for head in (1.5, 1.8, 1.0)] == [
        "unchanged",
        "regression",
        "improvement",
    ]


def test_points_before_the_window_have_no_say():
    history = noisy((1, HISTORY))
    assert verdict([9.0, *history], 1.2) == "regression"
    assert verdict([*history[:5], 9.0, *history[5:]], 1.2) == "inconclusive"


@pytest.mark.parametrize(
    ("base", "head", "expected"),
    [
        (1.3, 1.3, "unchanged"),
        (1.3, 1.2, "inconclusive"),
        (1.3, 1.6, "regression"),
        (0.7, 1.0, "inconclusive"),
        (0.7, 1.2, "regression"),
        ((0.7, 0.7), 1.0, "regression"),
    ],
)
def test_a_base_off_the_level_makes_a_regression_hold_against_both(base, head, expected):
    assert verdict([*FLAT, base], head) == expected


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        (1.25, "inconclusive"),
        ((1.25, 1.26), "regression"),
        ((1.25, 1.0), "inconclusive"),
        ((1.25, 1.0, 1.0), "unchanged"),
        (1.7, "regression"),
        (0.8, "improvement"),
    ],
)
def test_an_excursion_like_past_outliers_waits_for_a_rerun(head, expected):
    history = [1.3 if index in (7, 19) else value for index, value in enumerate(FLAT)]
    assert verdict(history, head) == expected


def test_going_back_to_a_level_just_left_waits_for_a_rerun():
    history = noisy((1.5, 30), (1, 2))
    assert verdict(history, 1.5) == "inconclusive"
    assert verdict(history, (1.5, 1.5)) == "regression"
    assert verdict(noisy((1.5, 30), (1, 6)), 1.5) == "regression"


def test_each_series_has_its_own_noise_and_noise_is_not_called_unchanged():
    assert verdict(noisy((1, 30), noise=0.002), 1.03) == "regression"
    assert verdict(noisy((1, 30), noise=0.2), 1.3) == "inconclusive"


@pytest.mark.parametrize(
    ("slowdown", "noise", "runs", "expected"),
    [
        (1.4, 0.01, 3, "regression"),
        (1.15, 0.01, 6, "regression"),
        (1.0, 0.01, 6, "unchanged"),
        (1.7, 0.3, 6, "inconclusive"),
    ],
)
def test_reruns_show_the_noise_where_there_is_no_history(slowdown, noise, runs, expected):
    values = noisy((1, runs), (slowdown, runs), noise=noise)
    judgement = judged([tuple(values[:runs])], tuple(values[runs:]))
    assert (judgement.verdict, judgement.basis) == (expected, "history")


def test_history_outranks_tight_samples():
    judgement = judged(noisy((1, 30), noise=0.1), 1.2, spread=0.001, samples=50)
    assert (judgement.verdict, judgement.basis) == ("inconclusive", "history")


def test_too_little_history_uses_the_samples_and_says_so():
    judgement = judged([1.0], 1.15, spread=0.005, samples=10)
    assert (judgement.verdict, judgement.basis) == ("regression", "samples")
    assert "samples" in judgement.reason
    assert verdict([1.0], 1.15, spread=0.1, samples=10) == "inconclusive"


@pytest.mark.parametrize("history", [[1.0], [1.0, 1.01]])
def test_with_neither_history_nor_samples_only_a_gross_change_is_certain(history):
    assert [verdict(history, head) for head in (1.01, 1.2, 2.0)] == [
        "unchanged",
        "inconclusive",
        "regression",
    ]
    assert judged(history, 2.0).basis == "none"


@pytest.mark.parametrize(
    ("history", "head", "expected"),
    [
        ([0.0] * 30, 0.0, "unchanged"),
        ([0.0] * 30, 1.0, "regression"),
        ([0.0], 1.0, "regression"),
        (FLAT, 0.0, "improvement"),
        ([value - 1 for value in FLAT], 0.01, "unchanged"),
        ([-value for value in FLAT], -0.8, "regression"),
    ],
)
def test_zeros_and_negatives_are_judged_by_difference(history, head, expected):
    assert verdict(history, head) == expected


def test_any_change_in_a_deterministic_series_counts_but_a_tick_or_rounding_does_not():
    assert verdict([4096.0] * 30, 4100.0) == "regression"
    assert verdict([0.3] * 30, 0.1 + 0.2) == "unchanged"
    assert verdict([20.0] * 9, 21.0) != "regression"
    assert verdict([*[20.0] * 15, 19.0, *[20.0] * 15], 21.0) != "regression"


def test_a_change_below_the_smallest_that_matters_is_unchanged():
    rule = Rule("lower", smallest=0.2)
    assert [verdict(FLAT, head, rule) for head in (1.15, 1.25)] == ["unchanged", "regression"]


def test_the_verdict_allows_for_the_number_of_series_tested():
    verdicts = [verdict(FLAT, 1.055, tested=tested) for tested in (1, 200, 1_000_000)]
    assert verdicts == ["regression", "regression", "inconclusive"]


@pytest.mark.slow
def test_a_harmless_commit_with_200_series_fails_at_most_once_in_100():
    random = np.random.default_rng(1)
    failures = 0
    for _ in range(300):
        commit = random.lognormal(0, 0.01, (200, 31))
        # A head that is not the slowest of its series cannot be a regression: skip it for speed.
        suspects = commit[commit.argmax(axis=1) == 30].tolist()
        failures += "regression" in verdicts_alone(suspects, tested=200)
    assert failures <= 3


def test_one_series_8_percent_slower_fails_at_least_95_times_in_100():
    trials = np.random.default_rng(2).lognormal(0, 0.01, (1000, 31)).tolist()
    slower = [[*row[:30], row[30] * 1.08] for row in trials]
    # More than 200 at once would count as more tested.
    verdicts = [verdicts_alone(slower[at : at + 200], tested=200) for at in range(0, 1000, 200)]
    assert sum(batch.count("regression") for batch in verdicts) >= 950


def device(commit):
    """The verdicts on a row of values for each series, whose last is the head."""
    cases = [
        Case(history, head, LOWER, siblings="s")
        for values in commit.tolist()
        for *history, head in [series(values)]
    ]
    return [judgement.verdict for judgement in judge_together(cases)]


@pytest.mark.slow
@pytest.mark.parametrize(("length", "common"), [(3, 0), (10, 0), (30, 0), (30, 0.03)])
def test_siblings_and_common_moves_add_few_false_alarms(length, common):
    random = np.random.default_rng(3)
    noise = random.uniform(0.003, 0.03, (40, 1))
    commits = np.exp(
        noise * random.normal(size=(200, 40, length + 1))
        + common * random.normal(size=(200, 1, length + 1))
    )
    assert sum("regression" in device(commit) for commit in commits) <= 2


def test_a_small_step_in_a_quiet_series_is_caught_among_noisy_siblings():
    random = np.random.default_rng(4)
    for _ in range(20):
        commit = random.lognormal(0, [[0.002], *[[0.08]] * 39], (40, 31))
        commit[0, -1] *= 1.03
        assert device(commit)[0] == "regression"


def test_one_freak_run_does_not_hide_every_later_slowdown():
    history = [*FLAT[:10], 40.0, *FLAT[10:]]
    assert [verdict(history, head) for head in (1.2, 2.0)] == ["inconclusive", "regression"]


@pytest.mark.parametrize("values", [[1e-300, 1e300, 1.0], [-1e308, 1e308, 0.0], [0.0, 5e-324, 1.0]])
def test_extreme_values_get_a_verdict_with_finite_figures(values):
    for head in values:
        judgement = judged(values * 4, head)
        assert np.isfinite([judgement.level, judgement.noise, judgement.detectable or 0]).all()


def test_sizes_that_all_grow_a_little_are_all_regressions():
    commit = np.outer(np.arange(1000, 1010), [*[1.0] * 30, 1.005])
    assert set(device(commit)) == {"regression"}
