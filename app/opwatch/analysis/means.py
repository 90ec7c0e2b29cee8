"""One figure for the change in speed of many series."""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

from opwatch_agent.wire import wording
from opwatch_agent.wire.answers import DeviceMean, Difference, Series


class MeanSlowdown(NamedTuple):
    # Above 1 when slower. None if there are no cases.
    slowdown: float | None
    cases: int


def mean_slowdown(
    ratios: Iterable[tuple[Series, float | None]], more_logs: Iterable[float] = ()
) -> MeanSlowdown:
    """The geometric mean over series, each given with its new value over its old one.

    Only times and rates count, so memory saved never offsets time lost. Controls do not count.
    `more_logs` are the logarithms of further slowdowns.
    """
    logs = [*log_slowdowns(ratios), *more_logs]
    return MeanSlowdown(math.exp(fmean(logs)) if logs else None, len(logs))


def log_slowdowns(ratios: Iterable[tuple[Series, float | None]]) -> list[float]:
    """Of the series that count in a mean."""
    return [
        -math.log(ratio) if series.better == "higher" else math.log(ratio)
        for series, ratio in ratios
        if ratio and not series.control and wording.is_speed(series)
    ]


def speed_ratios(rows: Iterable[Difference]) -> Iterable[tuple[Series, float | None]]:
    """The speed of a wrong or an unbelievable result is worth nothing, so it does not count."""
    counted = (row for row in rows if row.verdict != "wrong" and not row.implausible)
    return ((row.series, row.ratio) for row in counted)


def mean_of_rows(rows: Iterable[Difference]) -> MeanSlowdown:
    return mean_slowdown(speed_ratios(rows))


def device_means(rows: Iterable[Difference]) -> list[DeviceMean]:
    """In the order of the devices' names."""
    by_device = defaultdict(list)
    for row in rows:
        by_device[row.series.device].append(row)
    return [
        DeviceMean(device=name, **mean_of_rows(by_device[name])._asdict())
        for name in sorted(by_device)
    ]
