"""The spread of a result's samples, which the agent prints and the server stores."""

import math
from collections.abc import Sequence

_ENOUGH_FOR_QUANTILES = 7


def deviation(samples: Sequence[float]) -> float:
    """The standard deviation, which with enough samples one stalled sample does not inflate."""
    if len(samples) >= _ENOUGH_FOR_QUANTILES:
        # Two thirds of Gaussian samples lie within one deviation of their middle.
        ordered = sorted(samples)
        return (_sextile(ordered, 5) - _sextile(ordered, 1)) / 2
    # statistics.stdev works in exact fractions, which would take longer than the rest of ingest.
    mean = sum(samples) / len(samples)
    return math.dist(samples, [mean] * len(samples)) / math.sqrt(len(samples) - 1)


def _sextile(ordered: Sequence[float], number: int) -> float:
    """One of the five that statistics.quantiles gives with the method "inclusive"."""
    below, sixths = divmod(number * (len(ordered) - 1), 6)
    return (ordered[below] * (6 - sixths) + ordered[below + 1] * sixths) / 6
