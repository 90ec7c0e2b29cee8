from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opwatch.analysis.changes.grouping import Group, Span, cause_of, group, inherit
from opwatch.analysis.model import Change

CHANGE = Change("regression", 5, 4, 5, "a", "a", confirmed=True)
RANGES = st.lists(
    st.tuples(st.integers(0, 30), st.integers(0, 8)).map(lambda r: (r[0], sum(r))), max_size=15
)


def spans(*ranges):
    return [Span(index, "regression", "commit", *pair) for index, pair in enumerate(ranges)]


def grouped(*ranges):
    return [(g.last_good, g.first_bad, g.members) for g in group(spans(*ranges))]


def by_range(ranges):
    return [(good, bad, sorted(ranges[i] for i in ids)) for good, bad, ids in grouped(*ranges)]


@pytest.mark.parametrize(
    ("fields", "evidence", "expected"),
    [
        ({}, [], "unknown"),
        ({}, ["controlled"], "commit"),
        ({"same_build": False}, [], "commit"),
        ({"same_build": True}, ["controlled"], "machine"),
        ({"same_build": False}, ["controlled", "control_moved"], "machine"),
        ({"same_build": False}, ["is_control"], "machine"),
        ({"epoch": "b", "same_build": True}, ["controlled", "control_moved"], "environment"),
    ],
)
def test_blame_needs_evidence(fields, evidence, expected):
    facts = {name: name in evidence for name in ("is_control", "controlled", "control_moved")}
    assert cause_of(CHANGE._replace(**fields), **facts) == expected


def test_a_group_narrows_to_the_commits_that_its_spans_share():
    assert grouped((0, 10), (5, 15), (7, 30)) == [(7, 10, (0, 1, 2))]


def test_a_last_good_commit_is_no_suspect():
    assert grouped((0, 5), (5, 10)) == [(0, 5, (0,)), (5, 10, (1,))]


def test_a_wide_span_joins_the_larger_of_two_groups_and_does_not_merge_them():
    assert grouped((0, 20), (2, 3), (8, 9), (8, 9)) == [(2, 3, (1,)), (8, 9, (0, 2, 3))]


def test_a_span_without_a_range_is_its_first_bad_commit():
    assert grouped((None, 5), (None, 6)) == [(None, 5, (0,)), (None, 6, (1,))]
    assert grouped((None, 5), (2, 8)) == [(4, 5, (0, 1))]
    assert grouped((5, 5), (2, 8)) == [(5, 5, (0, 1))]


def test_kinds_and_causes_stay_apart():
    [span] = spans((0, 5))
    others = [replace(span, id=1, cause="machine"), replace(span, id=2, kind="improvement")]
    assert len(group([span, *others])) == 3


@given(RANGES, st.randoms())
def test_neither_ids_nor_order_matter(ranges, random):
    assert by_range(random.sample(ranges, len(ranges))) == by_range(ranges)


@given(RANGES)
def test_every_span_is_in_one_group_whose_range_it_holds(ranges):
    groups = grouped(*ranges)
    assert sorted(i for *_, ids in groups for i in ids) == list(range(len(ranges)))
    for good, bad, ids in groups:
        assert good <= bad
        assert all(ranges[i][0] <= good and bad <= ranges[i][1] for i in ids)


@given(RANGES, RANGES)
def test_spans_that_do_not_touch_are_grouped_independently(early, late):
    late = [(good + 40, bad + 40) for good, bad in late]
    assert by_range(early + late) == by_range(early) + by_range(late)


@pytest.mark.parametrize(
    ("members", "previous", "expected"),
    [
        ([(1, 2), (3,)], {1: 7}, [7, None]),
        ([(1, 2, 3)], {1: 9, 2: 9, 3: 4}, [4]),
        ([(1,), (2, 3)], {1: 7, 2: 7, 3: 7}, [None, 7]),
        ([(1,), (2,)], {1: 7, 2: 7}, [7, None]),
        ([(1, 2), (3, 4)], {1: 7, 2: 7, 3: 7, 4: 9}, [7, 9]),
    ],
)
def test_the_oldest_id_survives_a_merge_and_the_largest_part_a_split(members, previous, expected):
    groups = [Group("regression", "commit", 0, 1, ids) for ids in members]
    assert inherit(groups, previous) == expected
