"""One figure for the change in speed of many series."""

import math
from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

from opwatch_agent.wire import wording
from opwatch_agent.wire.answers import Series


class MeanSlowdown(NamedTuple):
    # Above 1 when slower. None if there are no cases.
    slowdown: float | None
    cases: int


def mean_slowdown(ratios: Iterable[tuple[Series, float | None]]) -> MeanSlowdown:
    """The geometric mean over series, each given with its new value over its old one.

    Only times and rates count, so memory saved never offsets time lost. Controls do not count.
    """
    logs = [
        -math.log(ratio) if series.better == "higher" else math.log(ratio)
        for series, ratio in ratios
        if ratio and not series.control and wording.is_speed(series)
    ]
    return MeanSlowdown(math.exp(fmean(logs)) if logs else None, len(logs))
