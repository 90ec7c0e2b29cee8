"""Made-up series for the tests of the analysis."""

import math
from statistics import median

import numpy as np

from opwatch.analysis.model import Point, Rule

LOWER = Rule("lower")


def noisy(*levels, noise=0.01, seed=0):
    """Values with lognormal noise, from pairs of a level and how many points it lasts."""
    means = np.concatenate([np.full(count, float(level)) for level, count in levels])
    return (means * np.random.default_rng(seed).lognormal(0, noise, len(means))).tolist()


def point(position, value, epoch="a", **fields):
    """`value` is a number, a tuple of reruns, a status, or None for ok without a metric."""
    fields.setdefault("measured_at", position)
    if value is None or isinstance(value, str):
        return Point(position, epoch, value or "ok", math.nan, (), **fields)
    values = value if isinstance(value, tuple) else (value,)
    return Point(position, epoch, "ok", median(values), values, **fields)


def series(values, epochs=None, **fields):
    """One point a commit. `epochs` has a letter for each."""
    pairs = zip(values, epochs or "a" * len(values), strict=True)
    return [point(position, *pair, **fields) for position, pair in enumerate(pairs)]
