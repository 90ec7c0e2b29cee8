"""How large a change is."""

# A wrong or failed series ranks above any change of speed.
FAULT_SEVERITY = 1e9


def size_of(ratio: float) -> float:
    """How far a ratio is from 1, alike in both directions: 0.25 for 1.25 and for 0.8."""
    return min(max(ratio, 1 / ratio) - 1, FAULT_SEVERITY)
