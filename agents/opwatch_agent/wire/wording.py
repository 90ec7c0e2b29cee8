"""Changes and lists in words. Every page, report and message takes its words from here."""

from collections.abc import Iterable
from functools import lru_cache

from opwatch_agent.wire import units
from opwatch_agent.wire.answers import Series

_RATES = ("rate", "bandwidth", "compute")
_SIZES = ("memory", "size")
# Beyond this factor, more digits say nothing.
_LARGEST_FACTOR = 1e6


def listing(names: Iterable[str], noun: str, most: int = 3) -> str:
    """Names as in "a and b", or "a, b and 5 other cases"."""
    names = list(dict.fromkeys(names))
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} other {noun}s"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def is_speed(series: Series) -> bool:
    """Whether it is a time that should fall or a rate that should rise."""
    return is_speed_of(series.unit, series.metric, series.better)


@lru_cache(maxsize=256)
def is_speed_of(unit: str, metric: str, better: str | None) -> bool:
    kind = units.parse(unit).metric
    return not _is_size(unit, metric) and (kind in _RATES if better == "higher" else kind == "time")


def _is_size(unit: str, metric: str) -> bool:
    # Some tools give every number one unit, so the metric's name outranks it.
    return units.parse(unit).metric == "size" or metric.lower() in _SIZES


def is_worse(series: Series, rose: bool) -> bool:
    return rose == (series.better != "higher")


def direction(series: Series, rose: bool) -> str:
    return direction_of(series.unit, series.metric, series.better, rose)


def direction_of(unit: str, metric: str, better: str | None, rose: bool) -> str:
    """Slower or faster for a speed, larger or smaller for a size, and else worse or better."""
    is_worse = rose == (better != "higher")
    if _is_size(unit, metric):
        return "larger" if rose else "smaller"
    if is_speed_of(unit, metric, better):
        return "slower" if is_worse else "faster"
    return "worse" if is_worse else "better"


def amount(ratio: float, series: Series | None = None) -> str:
    """How far a ratio is from 1: "31%" or "2.1×".

    A speed reads alike as a time and as a rate, so 0.8 and 1.25 are both 25%. Any other series
    that fell to 0.8 fell by 20%.
    """
    factor = max(ratio, 1 / ratio)
    if factor > _LARGEST_FACTOR:
        return f"over {_LARGEST_FACTOR:,.0f}×"
    if factor >= 1.995:
        return f"{factor:,.1f}×" if factor < 99.95 else f"{factor:,.0f}×"
    share = abs(ratio - 1) if series and not is_speed(series) else factor - 1
    return f"{share:.0%}" if share >= 0.095 else f"{share:.1%}"


def change(ratio: float, series: Series) -> str:
    """Such as "31% slower" or "2.0× larger"."""
    return f"{amount(ratio, series)} {direction(series, ratio > 1)}"


def speed_change(slowdown: float) -> str:
    """A ratio of times, such as a geometric mean, as "2.1% slower"."""
    if (size := amount(slowdown)) == amount(1):
        return "no faster or slower"
    return f"{size} {'slower' if slowdown > 1 else 'faster'}"
