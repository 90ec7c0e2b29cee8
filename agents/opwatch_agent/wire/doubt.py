"""Which rows of a comparison are doubtful or lost, and which come first."""

import math

from opwatch_agent.wire import wording
from opwatch_agent.wire.answers import Difference, Series
from opwatch_agent.wire.text import natural_key

DOUBTFUL_SHARE = 0.1
"""An inconclusive row that is this much worse is doubtful."""
NOTABLE = 0.05
"""Two values, or two ratios, that differ by this share are never presented as the same."""
MOST_NOTABLE_ROWS = 200
"""How many rows the short form of the gate's answer holds."""
_ORDER = (
    *("wrong", "failed", "regression", "doubtful", "lost"),
    *("improvement", "inconclusive", "missing", "new", "unchanged"),
)


def worsening(series: Series, before: float | None, after: float | None) -> float:
    """How much worse `after` is, as a share: 1 for twice the time or half the rate."""
    if before is None or after is None or before == after:
        return 0.0
    low, high = (before, after) if before < after else (after, before)
    scale = low if low > 0 else abs(before)
    size = (high - low) / scale if scale else math.inf
    return size if wording.is_worse(series, after > before) else -size


def worse_by(row: Difference) -> float:
    """The worse of the row's changes from its base and from its baseline."""
    ratio = worse_ratio(row)
    return worsening(row.series, 1, ratio) if ratio else worsening(row.series, row.base, row.head)


def worse_ratio(row: Difference) -> float | None:
    if not (row.ratio and row.judged_ratio):
        return row.ratio or row.judged_ratio
    return (min if row.series.better == "higher" else max)(row.ratio, row.judged_ratio)


def are_apart(ratio: float | None, other: float | None) -> bool:
    return bool(ratio and other and abs(math.log(ratio) - math.log(other)) > NOTABLE)


def judged_to_show(row: Difference) -> float | None:
    """The ratio that was judged, where head over base does not account for the row's verdict."""
    is_unexplained = row.doubtful and not reaches(
        worsening(row.series, row.base, row.head), DOUBTFUL_SHARE
    )
    return row.judged_ratio if is_unexplained or are_apart(row.ratio, row.judged_ratio) else None


def reaches(worse: float, share: float) -> bool:
    """A value that is exactly 10% more than another must not fall short of it by rounding."""
    return worse >= share or math.isclose(worse, share)


def is_doubtful(row: Difference) -> bool:
    if row.verdict != "inconclusive" or row.series.control:
        return False
    return row.implausible or reaches(worse_by(row), DOUBTFUL_SHARE)


def is_lost(row: Difference) -> bool:
    """Whether the base has a good result, and the head has none or skipped the case."""
    return row.verdict == "missing" and row.base_status == "ok" and not row.series.control


def is_notable(row: Difference) -> bool:
    return row.fails_gate or row.doubtful or row.lost or row.verdict == "improvement"


def rank(kind: str) -> int:
    """A verdict that only a newer server knows comes first, where it is seen."""
    return _ORDER.index(kind) if kind in _ORDER else -1


def urgency(row: Difference) -> tuple[bool, int, float, str, int]:
    """A key that sorts what fails the gate first, then by kind, then the largest change first."""
    kind = "doubtful" if row.doubtful else "lost" if row.lost else row.verdict
    size = 0.0 if kind == "unchanged" else worse_by(row)
    by_size = -size if row.doubtful else -abs(size)
    return not row.fails_gate, rank(kind), by_size, natural_key(row.series.title), row.series.id
