from operator import attrgetter

import numpy as np
import pytest

from opwatch.analysis.changes.detection import Subject, find_changes, find_changes_in
from opwatch.analysis.changes.epochs import ABSENCE
from opwatch.analysis.memo import Memo
from opwatch.analysis.model import Rule
from opwatch.analysis.timeline import Timeline
from opwatch.analysis.verdicts.judging import judge
from support.series import LOWER, noisy, point, series

FLAT = noisy((1, 30))


def changes(points, rule=LOWER):
    return find_changes(sorted(points, key=attrgetter("position", "measured_at")), rule).changes


def how_many_change(every_series):
    subjects = [Subject(Timeline.of(points), LOWER, Memo()) for points in every_series]
    return sum(bool(detected.changes) for detected in find_changes_in(subjects))


def ranges(points, rule=LOWER):
    return [(change.kind, change.last_good, change.first_bad) for change in changes(points, rule)]


def test_a_step_spans_the_commits_that_were_not_measured():
    values = noisy((1, 30), (1.3, 30))
    [change] = changes([point(5 * index, value) for index, value in enumerate(values)])
    assert (change.kind, change.last_good, change.first_bad) == ("regression", 145, 150)
    assert (change.before, change.after) == pytest.approx((1, 1.3), rel=0.01)
    assert change.confirmed


@pytest.mark.parametrize("seed", range(5))
def test_a_new_step_stays_in_place_as_points_arrive(seed):
    points = series(noisy((1, 30), (1.1, 20), seed=seed))
    for end in range(31, 51):
        detected = [(change.position, change.confirmed) for change in changes(points[:end])]
        assert detected == [(30, end > 31)]


@pytest.mark.parametrize("head", [0.8, 0.97, 1.0, 1.04, 1.05, 1.06, 1.3, (1.3, 1.3), (1.3, 1.0)])
def test_the_newest_point_is_a_change_exactly_when_compare_says_so(head):
    points = series([*FLAT, head])
    verdict = judge(points[:-1], points[-1], LOWER).verdict
    expected = [verdict] if verdict in ("regression", "improvement") else []
    assert [change.kind for change in changes(points)] == expected


def test_a_rerun_confirms_a_change():
    assert [change.confirmed for change in changes(series([*FLAT, (1.3, 1.31)]))] == [True]


def test_a_lone_jump_that_returns_is_an_excursion_and_no_change():
    detection = find_changes(series([*FLAT, 1.3, *FLAT[:1]]), LOWER)
    assert (detection.changes, detection.excursions) == ([], [30])


@pytest.mark.parametrize("brief", [[(1.3, 1.3)], [1.3, 1.31], [1.3, 1.31, 1.29, 1.3]])
def test_a_confirmed_regression_that_is_soon_fixed_stays_in_view(brief):
    points, end = series([*FLAT, *brief, *FLAT]), 30 + len(brief)
    assert ranges(points) == [("regression", 29, 30), ("improvement", end - 1, end)]
    assert find_changes(points, LOWER).excursions == []


def test_two_outliers_in_a_row_are_no_change():
    assert ranges(series([*FLAT, 1.3, 1.8, *FLAT])) == []
    assert ranges(series([*FLAT, 1.3, 1.3, *FLAT[:5], 1.3, *FLAT])) == []


def test_a_point_halfway_between_the_levels_stays_a_suspect():
    [change] = changes(series([*FLAT, 1.035, *noisy((1.08, 30))]))
    assert change.last_good == 29


def test_steps_at_neighbouring_commits_are_both_found():
    detected = changes(series(noisy((1, 30), (1.3, 1), (1.7, 30))))
    assert [change.position for change in detected] == [30, 31]
    assert [change.after for change in detected] == pytest.approx([1.3, 1.7], rel=0.03)


@pytest.mark.parametrize("length", [1, 2, 3, 4, 6, 10, 20, 53, 150])
@pytest.mark.parametrize("spread", [None, 0.001])
def test_at_most_2_percent_of_flat_series_show_a_change(length, spread):
    flat = [series(noisy((1, length), seed=seed), spread=spread) for seed in range(150)]
    assert how_many_change(flat) <= 3


def test_a_series_that_has_always_had_two_modes_seldom_shows_a_change():
    random = np.random.default_rng(0)
    modes = random.lognormal(0, 0.01, (200, 40)) * random.choice([1, 1.15], (200, 40), p=[0.7, 0.3])
    assert how_many_change(map(series, modes.tolist())) <= 4


@pytest.mark.parametrize("opening", [[1.0, 1.01], [(1.0, 1.01)]])
def test_a_step_just_after_the_start_is_found_once_later_points_show_the_noise(opening):
    start = len(opening)
    assert ranges(series([*opening, *noisy((1.3, 10))])) == [("regression", start - 1, start)]


@pytest.mark.parametrize("opening", [[1.3], [1.8, 1.3]])
def test_a_slow_start_that_nothing_repeats_is_no_change(opening):
    assert ranges(series([*opening, *FLAT])) == []


def test_a_commit_soon_after_a_new_driver_is_not_blamed_on_the_driver():
    points = series(noisy((1, 12), (1.3, 2), (1.7, 10)), "a" * 12 + "b" * 12)
    assert [(c.epoch_before, c.first_bad, round(c.after, 1)) for c in changes(points)] == [
        ("a", 12, 1.3),
        ("b", 14, 1.7),
    ]


def test_a_step_below_the_smallest_that_matters_is_left_out():
    points = series(noisy((1, 30), (1.1, 30), (1.6, 30)))
    assert ranges(points, Rule("lower", smallest=0.2)) == [("regression", 59, 60)]


def test_a_step_up_from_zero_is_found():
    assert ranges(series([0.0] * 20 + [3.0] * 20)) == [("regression", 19, 20)]


@pytest.mark.parametrize(("after", "expected"), [({"x"}, True), ({"y"}, False), (set(), None)])
def test_a_change_knows_whether_the_build_changed(after, expected):
    points = [*series(FLAT, builds=frozenset("x")), point(30, 1.3, builds=frozenset(after))]
    assert [change.same_build for change in changes(points)] == [expected]


def handovers(points):
    return [(c.epoch_before + c.epoch, c.kind, c.last_good, c.first_bad) for c in changes(points)]


@pytest.mark.parametrize(("level", "count"), [(1.2, 1), (1.2, 40), (1.025, 40)])
def test_a_difference_between_epochs_sits_at_the_next_commit(level, count):
    points = series(noisy((1, 30), (level, count)), "a" * 30 + "b" * count)
    assert handovers(points) == [("ab", "regression", 29, 30)]
    assert changes(points)[0].confirmed == (count > 1)


@pytest.mark.parametrize("count", [0, 20])
@pytest.mark.parametrize("when", [28.5, 29.5, 99])
def test_it_sits_at_the_old_epochs_last_commit_if_that_was_measured_again(count, when):
    points = series(noisy((1, 30), (1.2, count)), "a" * 30 + "b" * count)
    again = point(29, 1.2, "b", measured_at=when)
    assert handovers([*points, again]) == [("ab", "regression", 29, 29)]


def test_old_commits_measured_under_the_new_epoch_do_not_move_it():
    points = series(noisy((1, 30), (1.2, 20)), "a" * 30 + "b" * 20)
    again = [point(position, 1.2, "b", measured_at=99) for position in (12, 13)]
    assert handovers(points + again) == [("ab", "regression", 29, 30)]


def test_a_new_epoch_at_the_same_speed_is_no_change():
    assert handovers(series(noisy((1, 60)), "a" * 30 + "b" * 30)) == []


@pytest.mark.parametrize("delay", [0, 4])
def test_a_step_soon_after_a_harmless_upgrade_is_not_the_upgrades_fault(delay):
    points = series(noisy((1, 30 + delay), (1.3, 20)), "a" * 30 + "b" * (20 + delay), spread=0.01)
    again = point(29, 1.0, "b", measured_at=29.5, spread=0.01)
    assert handovers([*points, again]) == [("bb", "regression", 29 + delay, 30 + delay)]


@pytest.mark.parametrize("visit", [1, 8, ABSENCE - 1, ABSENCE, ABSENCE + 10])
def test_a_rollback_undoes_the_difference(visit):
    points = series(noisy((1, 30), (1.2, visit), (1, 20)), "a" * 30 + "b" * visit + "a" * 20)
    assert handovers(points) == [
        ("ab", "regression", 29, 30),
        ("ba", "improvement", 29 + visit, 30 + visit),
    ]


def two_cards(values):
    return series([v * (1.2 if i % 2 else 1) for i, v in enumerate(values)], "ab" * 40)


def test_cards_that_take_turns_differ_once():
    assert handovers(two_cards(noisy((1, 80)))) == [("ab", "regression", 0, 1)]


def test_equal_steps_in_two_epochs_are_one_change_over_the_commits_they_share():
    assert handovers(two_cards(noisy((1, 40), (1.5, 40))))[1:] == [("aa", "regression", 39, 40)]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1.0, "wrong", "wrong", 1.0], [("wrong_result", 0, 1), ("repair", 2, 3)]),
        (["wrong", "failed"], [("wrong_result", None, 0), ("failure", 0, 1)]),
        ([1.0, "skipped", "failed", "skipped"], [("failure", 0, 2)]),
        ([None, "failed", None, None], [("failure", 0, 1), ("repair", 1, 2)]),
        ([None] * 50, []),
        ([], []),
    ],
)
def test_turning_wrong_or_failed_is_a_change_and_so_is_the_repair(values, expected):
    assert ranges(series(values)) == expected


def test_a_fault_is_confirmed_by_a_rerun_or_the_next_point():
    cases = series([1.0, "wrong"]), series([1.0, "wrong"], faults=2), series([1.0, *["wrong"] * 2])
    assert [changes(points)[0].confirmed for points in cases] == [False, True, True]


def test_one_faulty_card_of_two_is_one_change():
    assert ranges(series([1.0, "wrong"] * 6, "ab" * 6)) == [("wrong_result", 0, 1)]


def test_a_step_is_found_across_failures():
    points = series([*FLAT, "failed", "failed", *noisy((1.3, 10))])
    assert ("regression", 29, 32) in ranges(points)


@pytest.mark.parametrize("later", [1, 2, 7, 30])
def test_a_collapse_that_is_only_partly_mended_is_two_changes(later):
    collapse = [2.47 / factor for factor in (18, 60, 25, 41)]
    values = [*noisy((2.47, 12)), *collapse, *noisy((1.65, later), seed=1)]
    slower, faster = changes(series(values), Rule("higher"))
    assert [(slower.kind, slower.first_bad), (faster.kind, faster.first_bad)] == [
        ("regression", 12),
        ("improvement", 16),
    ]


@pytest.mark.parametrize("later", range(1, 9))
@pytest.mark.parametrize("burst", [[2.5, 3.0, 2.2], [2.1, 3.4, 2.2, 3.3]])
def test_a_burst_that_ends_on_a_slower_level_is_a_regression_at_every_point(burst, later):
    first, *_ = changes(series([*FLAT, *burst, *noisy((1.3, later), seed=1)]))
    assert (first.kind, first.first_bad) == ("regression", len(FLAT))
    assert changes(series([*FLAT, *burst, *noisy((1, later), seed=1)])) == []


def test_outliers_in_a_row_do_not_hide_the_step_that_they_begin():
    outliers = [2.1, 3.4, 2.2, 3.3]
    (change,) = changes(series([*noisy((1, 12)), *outliers, *noisy((1.2, 7), seed=1)]))
    assert (change.first_bad, change.after) == (12, pytest.approx(1.2, rel=0.02))
    assert changes(series([*noisy((1, 12)), *outliers, *noisy((1, 7), seed=1)])) == []


@pytest.mark.parametrize("status", ["failed", "wrong", "skipped"])
@pytest.mark.parametrize("epoch", ["a", "b"])
def test_a_step_is_found_across_any_number_of_points_without_a_value(status, epoch):
    values = [*FLAT, *[status] * 500, *noisy((1.05, 20), seed=1)]
    points = series(values, "a" * 530 + epoch * 20)
    (step,) = (change for change in changes(points) if change.kind == "regression")
    assert (step.last_good, step.first_bad, step.epoch) == (29, 530, epoch)
