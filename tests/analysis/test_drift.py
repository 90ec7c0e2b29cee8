"""Drift: a gradual change is one change, and steps and noise are not mistaken for it."""

import numpy as np
import pytest

from benchmarks import drift
from opwatch.analysis.changes.detection import find_changes
from opwatch.analysis.changes.grouping import Span, group
from opwatch.analysis.changes.outcomes import match_recoveries
from opwatch.analysis.detector.drifts import find_drifts_in
from opwatch.analysis.model import Rule
from support.series import LOWER, noisy, series


def ramped(*knots, noise=0.01):
    """Values along straight lines between pairs of an index and a level."""
    indices, levels = zip(*knots, strict=True)
    means = np.interp(np.arange(indices[-1] + 1), indices, levels)
    return (means * noisy((1, len(means)), noise=noise)).tolist()


def changes(values, rule=LOWER):
    return find_changes(series(values), rule).changes


@pytest.mark.parametrize(
    ("shape", "test", "least", "most"),
    [
        (drift.ramp(0.1), drift.is_one_drift, 0.9, 1),
        (drift.ramp(0.2), drift.is_one_drift, 0.9, 1),
        (drift.ramp(0.36, start=199), drift.is_one_drift, 0.9, 1),
        (drift.flat, drift.has_drift, 0, 0.009),
        (drift.step, drift.has_drift, 0, 0.049),
    ],
)
@pytest.mark.slow
def test_ramps_are_found_and_little_else_is(shape, test, least, most):
    assert least <= np.mean(list(map(test, drift.simulate(shape, 200)))) <= most


@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_drift_has_its_range_and_its_total(noise):
    (change,) = changes(ramped((0, 2), (100, 2), (400, 2.72), (500, 2.72), noise=noise))
    assert (change.kind, change.gradual, change.confirmed) == ("regression", True, True)
    assert (change.last_good, change.first_bad) == pytest.approx((100, 400), abs=12)
    assert (change.before, change.after) == pytest.approx((2, 2.72), rel=0.015)


def test_a_falling_rate_is_a_regression():
    (change,) = changes(ramped((0, 1), (50, 1), (150, 0.8), (200, 0.8)), Rule("higher"))
    assert (change.kind, change.gradual) == ("regression", True)


def test_outliers_and_failures_do_not_hide_a_drift():
    values = ramped((0, 1), (50, 1), (150, 1.2), (200, 1.2))
    values[70], values[100], values[120] = 2 * values[70], "failed", 1.3 * values[120]
    assert [change.gradual for change in changes(values) if change.after] == [True]


def test_a_step_during_a_drift_keeps_its_commit():
    values = ramped((0, 1), (50, 1), (149, 1.15), (150, 1.5), (250, 1.72), (300, 1.72))
    assert [(c.last_good, c.first_bad) for c in changes(values) if not c.gradual] == [(149, 150)]


def test_a_jump_at_the_head_of_a_drift_is_its_own_change():
    values = [*ramped((0, 1), (50, 1), (150, 1.2)), 1.8]
    assert [change.gradual for change in changes(values)] == [True, False]


def test_one_commit_can_mend_a_drift():
    detected = changes(ramped((0, 1), (50, 1), (150, 1.2), (179, 1.2), (180, 1), (220, 1)))
    loss, fix = match_recoveries(detected)
    assert (loss.kind, loss.recovered_at, fix.kind) == ("regression", 180, None)


def test_a_drift_below_the_smallest_change_opens_no_incident():
    detected = changes(ramped((0, 1), (50, 1), (150, 1.1), (200, 1.1)))
    rules = (Rule("lower", smallest) for smallest in (0.05, 0.15))
    assert [match_recoveries(detected, rule=rule)[0].kind for rule in rules] == ["regression", None]


def test_drifts_group_with_each_other_and_not_with_steps():
    ranges = [(98, 201, True), (104, 195, True), (100, 200, True), (149, 150, False)]
    spans = [Span(key, "regression", "unknown", *rest) for key, rest in enumerate(ranges)]
    assert [(g.last_good, g.first_bad, g.gradual) for g in group(spans)] == [
        (149, 150, False),
        (100, 200, True),
    ]


@pytest.mark.filterwarnings("error")
def test_values_without_a_logarithm_or_of_any_size_are_safe():
    line = np.linspace(1, 2, 200)
    drifts = find_drifts_in([-line, 0 * line, line[:3], line * 1e-300, line * 1e300])
    assert list(map(len, drifts)) == [0, 0, 0, 1, 1]
