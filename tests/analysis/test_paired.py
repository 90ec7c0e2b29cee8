import numpy as np
import pytest

from opwatch.analysis.model import Rule
from opwatch.analysis.verdicts import paired
from support.marks import slow_except

ROUNDS = 30
# With no smallest change to hide behind, every interval that misses is a false verdict.
STRICT = Rule("lower", smallest=0)
USUAL = Rule("lower", smallest=0.02)


def smooth(random, shape):
    return random.lognormal(0, 0.01, shape)


def spiky(random, shape):
    return smooth(random, shape) * (1 + random.exponential(1, shape) * (random.random(shape) < 0.1))


def two_modes(random, shape):
    return random.lognormal(0, 0.001, shape) * random.choice([1, 1.2], shape)


def ticks(random, shape):
    return random.choice([4.0, 5.0], shape)


def warming(random, shape):
    """A drift through time, met in the order in which `opwatch ab` runs the two sides."""
    moments = np.arange(2 * ROUNDS).reshape(ROUNDS, 2)
    moments[1::2] = moments[1::2, ::-1]
    return smooth(random, shape) * (1 + 0.005 * moments.T)


def looks(values, rule):
    """Every series' verdict at each look, for values indexed by series, side and round."""
    plan = paired.plan(len(values), ROUNDS)
    series = values.tolist()
    for rounds in plan.checkpoints:
        yield [paired.judge(a[:rounds], b[:rounds], rule, plan.risk) for a, b in series]


@pytest.mark.parametrize("noise", slow_except([smooth, spiky, two_modes, ticks, warming], spiky))
@pytest.mark.parametrize(("series", "trials"), [(1, 1000), (20, 200)])
def test_identical_builds_show_no_change_99_times_in_100(noise, series, trials):
    random = np.random.default_rng(1)
    alarms = sum(
        any(
            estimate.verdict in ("regression", "improvement")
            for look in looks(noise(random, (series, 2, ROUNDS)), STRICT)
            for estimate in look
        )
        for _ in range(trials)
    )
    assert alarms <= trials / 100


@pytest.mark.parametrize(("noise", "ratio", "least"), [(smooth, 1.05, 99), (spiky, 1.3, 85)])
def test_a_slowdown_is_found_and_its_interval_holds_it(noise, ratio, least):
    random = np.random.default_rng(2)
    estimates = []
    for _ in range(100):
        values = noise(random, (10, 2, ROUNDS))
        values[0, 1] *= ratio
        estimates.append(list(looks(values, USUAL))[-1][0])
    assert sum(estimate.verdict == "regression" for estimate in estimates) >= least
    assert sum(estimate.interval[0] < ratio < estimate.interval[1] for estimate in estimates) >= 99


@pytest.mark.parametrize(
    ("base", "head", "better", "verdict", "ratio"),
    [
        (2, 3, "lower", "regression", 1.5),
        (2, 3, "higher", "improvement", 1.5),
        (2, 2.02, "lower", "unchanged", 1.01),
        (0, 0, "lower", "unchanged", None),
        (0, 8, "lower", "regression", None),
        (-4, -8, "higher", "regression", None),
    ],
)
def test_steady_values_are_judged_in_their_direction(base, head, better, verdict, ratio):
    estimate = paired.judge([base] * 5, [head] * 5, Rule(better, 0.02), 0.001)
    assert (estimate.verdict, estimate.ratio) == (verdict, pytest.approx(ratio))


def test_noise_that_could_hide_a_change_is_not_called_unchanged():
    assert paired.judge([1, 2, 1, 2, 1], [2, 1, 2, 1, 1], USUAL, 0.001).verdict == "inconclusive"


def test_more_series_need_more_rounds():
    assert paired.plan(1, 30).checkpoints == (5, 8, 12, 18, 27, 30)
    assert paired.plan(200, 30).checkpoints == (9, 14, 21, 30)
    assert paired.plan(200, 8).checkpoints == ()
