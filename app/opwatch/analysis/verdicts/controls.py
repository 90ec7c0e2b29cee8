"""Whether a control, which no commit can change, accounts for a change beside it."""

import math

# Kernels feel a slow machine unequally, so a control need not move as far as they do. But one that
# slipped by 2% does not excuse a kernel that lost half its speed.
LEAST_SHARE = 0.25


def ratio(before: float | None, after: float | None) -> float | None:
    """After over before. Zero and negative values have no ratio."""
    if before is None or after is None or min(before, after) <= 0:
        return None
    quotient = after / before
    return quotient if 0 < quotient < math.inf else None


def explains(control: float | None, change: float | None) -> bool:
    """Whether a control that moved the same way moved far enough. Both are given as ratios."""
    if control is None or change is None:
        return True
    return abs(math.log(control)) >= LEAST_SHARE * abs(math.log(change))
