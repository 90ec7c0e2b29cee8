"""How large a change is."""

from opwatch_agent.wire import wording
from opwatch_agent.wire.answers import Series

# A wrong or failed series ranks above any change of speed.
FAULT_SEVERITY = 1e9
# A kernel that gains more than this has more likely lost its work than been optimised.
MOST_BELIEVABLE_SPEEDUP = 1000
TOO_FAST = "so large a speed-up is not believable: check that the work still runs"


def is_too_fast(series: Series, ratio: float | None) -> bool:
    """`ratio` is the new value over the old. Only a time or a rate can be too fast."""
    if ratio is None or not wording.is_speed(series):
        return False
    if series.better == "higher":
        return ratio > MOST_BELIEVABLE_SPEEDUP
    return ratio < 1 / MOST_BELIEVABLE_SPEEDUP


def size_of(ratio: float) -> float:
    """How far a ratio is from 1, alike in both directions: 0.25 for 1.25 and for 0.8."""
    return min(max(ratio, 1 / ratio) - 1, FAULT_SEVERITY)
