"""The spread of a result's samples, which the agent prints and the server stores."""

import math
import statistics
from collections.abc import Sequence

_ENOUGH_FOR_QUANTILES = 7


def deviation(samples: Sequence[float]) -> float:
    """The standard deviation, which with enough samples one stalled sample does not inflate."""
    if len(samples) >= _ENOUGH_FOR_QUANTILES:
        # Two thirds of Gaussian samples lie within one deviation of their middle.
        low, *_, high = statistics.quantiles(samples, n=6, method="inclusive")
        return (high - low) / 2
    # statistics.stdev works in exact fractions, which would take longer than the rest of ingest.
    mean = sum(samples) / len(samples)
    return math.dist(samples, [mean] * len(samples)) / math.sqrt(len(samples) - 1)
