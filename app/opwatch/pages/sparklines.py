"""The geometry of the tiny SVG drawings in lists, on a canvas of 120 by 32."""

from collections.abc import Sequence
from dataclasses import dataclass

_WIDTH, _HEIGHT, _MARGIN = 120, 32, 3
_MOST_TICKS = 60
# A strip spans at least this share of its middle value, so that tight samples look tight.
_NARROWEST = 0.1


@dataclass(frozen=True)
class Sparkline:
    """SVG paths."""

    before: str
    after: str
    faults: str


def sparkline(before: Sequence[float | None], after: Sequence[float | None]) -> Sparkline:
    values = [*before, *after]
    known = [value for value in values if value is not None]
    low, high = min(known, default=0), max(known, default=0)
    if len(known) < len(values):
        low, high = _widened(low, high, 1)
    xs = [_spread(index, 0, len(values) - 1, _WIDTH) for index in range(len(values))]

    def path(indices: range) -> str:
        parts, pen = [], "M"
        for index in indices:
            if (value := values[index]) is not None:
                parts.append(f"{pen}{xs[index]:.1f} {_spread(value, high, low, _HEIGHT):.1f}h0")
            pen = "M" if value is None else "L"
        return "".join(parts)

    faults = [x for x, value in zip(xs, values, strict=True) if value is None]
    return Sparkline(
        path(range(len(before))),
        path(range(max(len(before) - 1, 0), len(values))),
        "".join(f"M{x:.1f} 11v10" for x in faults),
    )


def strip(samples: Sequence[float]) -> str:
    """An SVG path with a tick for each sample, lowest at the left."""
    ordered = quantiles(samples, _MOST_TICKS)
    low, high = _widened(ordered[0], ordered[-1], _NARROWEST)
    return "".join(f"M{_spread(value, low, high, _WIDTH):.1f} 2v12" for value in ordered)


def quantiles(samples: Sequence[float], most: int) -> list[float]:
    """The samples in order, or `most` evenly spaced ones that include both extremes."""
    ordered = sorted(samples)
    if len(ordered) <= most:
        return ordered
    return [ordered[index * (len(ordered) - 1) // (most - 1)] for index in range(most)]


def _widened(low: float, high: float, share: float) -> tuple[float, float]:
    middle = (low + high) / 2
    reach = max(high - middle, abs(middle) * share / 2)
    return middle - reach, middle + reach


def _spread(value: float, start: float, end: float, length: int) -> float:
    share = (value - start) / (end - start) if end != start else 0.5
    return _MARGIN + share * (length - 2 * _MARGIN)
