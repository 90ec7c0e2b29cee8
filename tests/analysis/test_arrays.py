"""Order statistics of arrays agree with those of the standard library."""

import math
import statistics

import numpy as np
import pytest

from opwatch.analysis.verdicts import arrays


@pytest.fixture
def gappy():
    random = np.random.default_rng(0)
    values = random.normal(size=(40, 9))
    values[:, :-1][random.random((40, 8)) < 0.3] = np.nan
    return values


def median(values):
    return statistics.median(value for value in values if not math.isnan(value))


def test_a_median_is_exact(gappy):
    assert arrays.median(gappy).tolist() == list(map(median, gappy.tolist()))


@pytest.mark.parametrize("radius", [1, 2])
def test_a_rolling_median_passes_over_missing_points(gappy, radius):
    expected = [
        [
            value if math.isnan(value) else median(row[max(0, at - radius) : at + radius + 1])
            for at, value in enumerate(row)
        ]
        for row in gappy.tolist()
    ]
    np.testing.assert_allclose(arrays.rolling_median(gappy, radius), expected, rtol=1e-12)
