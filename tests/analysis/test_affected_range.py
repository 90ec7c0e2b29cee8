"""Analysing only around new points must give what analysing from scratch would."""

from bisect import bisect_left, bisect_right, insort
from operator import attrgetter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opwatch.analysis.changes.detection import (
    MARGIN,
    Subject,
    affected_range,
    find_changes,
    find_changes_in,
)
from opwatch.analysis.changes.gradual import splice_drifts
from opwatch.analysis.memo import Memo
from opwatch.analysis.model import Rule
from opwatch.analysis.timeline import Timeline
from opwatch.analysis.verdicts.alone import Trial, judge_alone
from opwatch.analysis.verdicts.judging import has_value, judge
from support.series import LOWER, noisy, point, series

POSITION = attrgetter("position")


def eventful_series(random, length, epochs):
    """Steps, drifts, brief levels, outliers, reruns and faults, in epochs that follow and cross."""
    points, level, active = [], 1.0, [0]
    while len(points) < length:
        level *= random.choice([1, 1.02, 0.97, 1.3, 0.77])
        if epochs > 1 and random.random() < 0.4:
            active = random.integers(epochs, size=random.choice([1, 1, 2, 4]))
        status = random.choice(["ok", "wrong", "failed", "skipped"], p=[0.88, 0.04, 0.04, 0.04])
        slope = random.choice([0, 0.002, -0.002], p=[0.8, 0.1, 0.1]) if status == "ok" else 0
        for _ in range(random.choice([60, 250] if slope else [1, 2, 4, 12, 31, 70])):
            level *= 1 + slope
            epoch = random.choice(active)
            runs = level * (1 + epoch / 10) * random.lognormal(0, 0.01, 1 + (random.random() < 0.1))
            runs[0] *= 1.4 if random.random() < 0.02 else 1
            value = tuple(runs.tolist()) if status == "ok" else str(status)
            position = points[-1].position if points else 0
            is_again = points and points[-1].epoch != str(epoch) and random.random() < 0.2
            is_again = is_again and len(points) > 1 and points[-2].position != position
            position += 0 if is_again else int(random.integers(1, 4))
            when = len(points) + (40 if random.random() < 0.02 else 0)
            points.append(point(position, value, str(epoch), measured_at=when))
    return sorted(points, key=attrgetter("position", "measured_at"))


def changes(points, memo=None, *, cut_before=False):
    (detection,) = find_changes_in(
        [Subject(Timeline.of(points), LOWER, memo or Memo(), cut_before)]
    )
    return {(c.position, c) for c in detection.changes} | {
        (at, None) for at in detection.excursions
    }


def update(known, points, low, high, memo=None):
    """What a worker does: read a window, widen it until it will do, and replace a range."""
    margin = MARGIN
    while True:
        start = max(bisect_left(points, low, key=POSITION) - margin, 0)
        stop = bisect_right(points, high, key=POSITION) + margin
        window = points[start:stop]
        span = affected_range(window, low, high, cut_before=start > 0, cut_after=stop < len(points))
        if span:
            zone, detected = (
                range(span[0], span[1] + 1),
                changes(window, memo, cut_before=start > 0),
            )
            kept = {change for change in detected if change[0] in zone}
            kept |= {change for change in known if change[0] not in zone}
            old, new = ([change for _, change in side if change] for side in (known, detected))
            drifts = {(drift.position, drift) for drift in splice_drifts(old, new, zone)}
            return drifts | {(at, change) for at, change in kept if not (change and change.gradual)}
        margin += 20


@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32), st.sampled_from([1, 3]))
@pytest.mark.slow
def test_any_arrival_order_gives_the_findings_of_analysing_from_scratch(seed, epochs):
    random = np.random.default_rng(seed)
    everything = eventful_series(random, MARGIN * (3 if epochs == 1 else 6), epochs)
    starts = [len(everything) - 1, *random.integers(len(everything), size=3)]
    late = [everything[start : start + random.choice([1, 3, 35])] for start in starts]
    withheld = {id(p) for batch in late for p in batch}
    points = [p for p in everything if id(p) not in withheld]
    memo = Memo()
    known = changes(points, memo)
    for batch in (late[index] for index in random.permutation(len(late))):
        for arrival in (p for p in batch if id(p) in withheld):
            withheld.remove(id(arrival))
            insort(points, arrival, key=attrgetter("position", "measured_at"))
        memo = Memo(memo.used)
        known = update(known, points, batch[0].position, batch[-1].position, memo)
    assert known == changes(points)


def test_a_series_has_the_same_changes_whatever_is_analysed_with_it():
    random = np.random.default_rng(0)
    every = [eventful_series(random, length, epochs=2) for length in (3, 400, 20, 150, 60)]
    together = find_changes_in([Subject(Timeline.of(points), LOWER, Memo()) for points in every])
    assert together == [find_changes(points, LOWER) for points in every]
    assert any(detected.changes for detected in together)


@pytest.mark.parametrize("offset", [0, -1.1])
def test_points_that_are_judged_at_once_get_the_verdicts_that_they_would_alone(offset):
    measured = filter(has_value, eventful_series(np.random.default_rng(3), 150, epochs=1))
    points = [
        point(p.position, tuple(value + offset for value in p.values), spread=0.01, tested=900)
        for p in measured
    ][:150]
    timeline, rule = Timeline.of(points), Rule("higher", smallest=0.02)
    trials = [Trial(timeline[:at], points[at], rule, Memo()) for at in range(1, len(points))]
    findings = judge_alone(trials)
    for trial, finding in zip(trials, findings, strict=True):
        judged = judge(list(trial.history), trial.head, rule)
        if finding.change or judged.verdict in ("regression", "improvement"):
            assert finding == pytest.approx((judged.verdict, judged.level, judged.noise))
    assert any(finding.change for finding in findings)


def test_a_point_that_is_altered_is_analysed_like_a_new_one():
    values = noisy((1, 3 * MARGIN))
    known, middle = changes(series(values)), len(values) // 2
    for value in (1.3, (1.3, 1.3), "failed", "skipped", 1.0):
        values[middle] = value
        known = update(known, series(values), middle, middle)
        assert known == changes(series(values))


def test_the_margin_is_just_enough_in_one_epoch_with_or_without_values():
    for value in (1.0, None):
        points = series([value] * (2 * MARGIN + 1))
        cuts = {"cut_before": True, "cut_after": True}
        low, high = affected_range(points, MARGIN, MARGIN, **cuts)
        assert 0 < low < MARGIN < high < 2 * MARGIN
        assert affected_range(points[2:], MARGIN, MARGIN, **cuts) is None
        assert affected_range(points[:-2], MARGIN, MARGIN, **cuts) is None


def test_a_whole_series_is_never_too_short():
    whole = {"cut_before": False, "cut_after": False}
    assert affected_range(series([1.0] * 5), 2, 2, **whole) == (0, 4)
    assert affected_range([], 2, 3, **whole) == (2, 3)


def test_a_value_after_a_long_failure_is_set_against_those_before_it():
    values = [*noisy((1, 30)), *["failed"] * (2 * MARGIN), "failed", 1.3]
    known = changes(series(values[:-2]))
    updated = update(known, series(values), len(values) - 2, len(values) - 1)
    assert updated == changes(series(values))
    assert "regression" in {change.kind for _, change in updated}
