"""Thinning a long series hides no step, spike or fault."""

import math
import random

from opwatch.analysis.model import Point
from opwatch.analysis.thinning import thin


def point(position, value):
    return Point(position, "", "ok", value, (value,))


def test_a_hundred_thousand_points_keep_their_step_spikes_and_faults():
    rng = random.Random(1)
    points = [point(at, rng.gauss(1.02 if at >= 61_234 else 1, 0.01)) for at in range(100_000)]
    points[777], points[88_888] = point(777, 3.0), point(88_888, 0.2)
    points[40_001] = Point(40_001, "", "wrong", math.nan, ())
    points[40_003] = Point(40_003, "", "failed", math.nan, ())

    kept = thin(points, 1200, steps={61_234})

    positions = [point.position for point in kept]
    assert len(kept) <= 1204
    assert positions == sorted(set(positions))
    assert {0, 777, 40_001, 40_003, 61_233, 61_234, 88_888, 99_999} <= set(positions)
    assert all(point is points[point.position] for point in kept)


def test_a_short_series_stays_whole():
    points = [point(at, 1.0) for at in range(10)]
    assert thin(points, 10) == points


def test_a_series_that_only_fails_is_thinned_too():
    points = [Point(at, "", "failed", math.nan, ()) for at in range(10_000)]
    assert 0 < len(thin(points, 100)) <= 100
