"""How large a change is."""

# A wrong or failed series ranks above any change of speed.
FAULT_SEVERITY = 1e9
# A time that falls by more than this has more likely lost its work than been optimised.
MOST_BELIEVABLE_SPEEDUP = 1000
TOO_FAST = "so large a speed-up is not believable: check that the work still runs"


def is_too_fast(unit: str, ratio: float | None) -> bool:
    """Given a series' base unit, and its new value over the old."""
    return unit == "s" and ratio is not None and ratio * MOST_BELIEVABLE_SPEEDUP < 1


def size_of(ratio: float) -> float:
    """How far a ratio is from 1, alike in both directions: 0.25 for 1.25 and for 0.8."""
    return min(max(ratio, 1 / ratio) - 1, FAULT_SEVERITY)
