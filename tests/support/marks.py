"""Sharing a test's cases between the quick and the slow tests."""

import pytest


def slow_except(values, *quick):
    """Values for `parametrize`, of which only some are among the quick tests."""
    assert all(value in values for value in quick)
    return [
        value if value in quick else pytest.param(value, marks=pytest.mark.slow) for value in values
    ]
