from itertools import pairwise

import pytest

from opwatch.analysis.changes.detection import find_changes
from opwatch.analysis.changes.heads import Head
from opwatch.analysis.changes.outcomes import FLIP_GAP, match_recoveries
from opwatch.analysis.model import Change, Outcome
from support.series import LOWER, noisy, series


def steps(*levels, every=10):
    return [
        Change(LOWER.kind_of(after - before), at, at - 1, at, "a", "a", True, before, after, 0.005)
        for index, (before, after) in enumerate(pairwise(levels), start=1)
        for at in [index * every]
    ]


def kinds(changes):
    return [outcome.kind for outcome in match_recoveries(changes)]


@pytest.mark.parametrize("levels", [(1, 1.3, 1), (1, 1.3, 1.02), (1, 1.3, 0.98), (0, 5, 0)])
def test_a_fix_recovers_a_regression_and_opens_no_improvement(levels):
    assert match_recoveries(steps(*levels)) == [Outcome("regression", 0, 20), Outcome(None)]


def test_recovery_may_be_partial_and_be_finished_later():
    half = match_recoveries(steps(1, 1.44, 1.2))
    assert half == [Outcome("regression", pytest.approx(0.5), None), Outcome(None)]
    assert match_recoveries(steps(1, 1.44, 1.2, 1))[0] == Outcome("regression", 0, 30)


def test_a_fix_that_goes_well_past_the_old_level_is_also_an_improvement():
    assert match_recoveries(steps(1, 1.3, 0.5)) == [
        Outcome("regression", 0, 20),
        Outcome("improvement"),
    ]


def test_a_fix_recovers_the_regression_of_its_own_size():
    outcomes = match_recoveries(steps(1, 1.1, 1.65, 1.5))
    assert [(o.remaining, o.recovered_at) for o in outcomes[:2]] == [(0, 30), (1, None)]


def test_one_fix_can_recover_several_regressions():
    assert [o.recovered_at for o in match_recoveries(steps(1, 1.2, 1.5, 1))] == [30, 30, None]


def test_undoing_an_improvement_is_a_regression():
    assert match_recoveries(steps(1, 0.7, 1)) == [Outcome("improvement", 0), Outcome("regression")]


def test_a_faster_driver_does_not_mend_a_slow_commit():
    slow, faster = steps(1, 1.5, 1.3)
    assert match_recoveries([slow, faster._replace(epoch="b")]) == [
        Outcome("regression"),
        Outcome("improvement"),
    ]


def test_a_regression_that_comes_back_once_is_a_second_regression():
    assert kinds(steps(1, 1.3, 1, 1.3, 1)) == ["regression", None, "regression", None]


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("blocks", [[3] * 14, [6] * 16, [8] * 12, [4, 7, 3, 9] * 3, [25] * 10])
def test_a_series_that_keeps_flipping_is_one_unstable_outcome(blocks, noise):
    levels = [(1.3 if index % 2 else 1, block) for index, block in enumerate(blocks)]
    changes = find_changes(series(noisy(*levels, noise=noise)), LOWER).changes
    assert [kind for kind in kinds(changes) if kind] == ["unstable"]


def test_flips_do_not_hide_a_change_to_another_level():
    assert kinds(steps(1, 1.3, 1, 1.3, 1, 1.3, 1.7)) == ["unstable", *[None] * 4, "regression"]


def test_a_long_standing_regression_is_not_the_first_of_the_flips_that_follow():
    first, *flips = steps(*[1, 1.3] * 4, every=2)
    later = [flip._replace(position=flip.position + 50) for flip in flips]
    assert kinds([first, *later])[:2] == ["regression", "unstable"]


def test_regressions_far_apart_are_not_flips():
    assert kinds(steps(*[1, 1.3] * 3, every=FLIP_GAP + 1)).count("regression") == 3


def test_a_repair_recovers_every_fault_before_it():
    changes = find_changes(series([1.0, "wrong", "failed", 1.0, "failed"]), LOWER).changes
    assert match_recoveries(changes) == [
        Outcome("wrong_result", 0, 3),
        Outcome("failure", 0, 3),
        Outcome(None),
        Outcome("failure", 1, None),
    ]


@pytest.mark.parametrize("block", [1, 2, 4])
def test_a_steady_series_that_starts_to_flip_quickly_is_unstable(block):
    values = noisy((1, 30), *[(1.3, block), (1, block)] * 12)
    changes = find_changes(series(values), LOWER).changes
    assert [kind for kind in kinds(changes) if kind] == ["unstable"]


def test_a_collapse_has_not_recovered_while_much_of_it_is_left():
    first, _ = match_recoveries(steps(1, 30, 1.5))
    assert (first.recovered_at, 30**first.remaining) == (None, pytest.approx(1.5))


def test_a_step_back_to_the_old_level_recovers_although_drift_did_most_of_it():
    slower, faster = steps(1, 1.5, 1.2)
    drifted = faster._replace(before=1.1, after=0.98)
    assert match_recoveries([slower, drifted])[0] == Outcome("regression", 0, 20)


@pytest.mark.parametrize(
    ("epoch", "level", "left"), [("a", 1.4, 1.4), ("a", 0.9, 1), ("a", 3, 2), ("other", 0.9, 2)]
)
def test_no_more_is_left_than_the_head_shows_in_the_same_epoch(epoch, level, left):
    (outcome,) = match_recoveries(steps(1, 2), Head((50,), epoch, level))
    assert 2**outcome.remaining == pytest.approx(left)


@pytest.mark.parametrize(("calm", "level", "left"), [(5, 1, 1), (200, 1, 0), (200, 1.3, 1)])
def test_flipping_is_over_after_a_long_calm_at_the_better_level(calm, level, left):
    flips = steps(*[1, 1.3] * 3, 1)
    first, *_ = match_recoveries(flips, Head((flips[-1].position + calm,), "a", level))
    assert (first.kind, first.remaining) == ("unstable", left)
