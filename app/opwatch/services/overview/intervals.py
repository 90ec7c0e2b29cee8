"""The 95% interval of a geometric mean between two commits.

The series of a run rise and fall together, so many cases do not average a device's noise away. The
interval therefore comes from how far the same mean moves between neighbouring commits.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from opwatch.analysis.scores import Scores
from opwatch.analysis.verdicts.baselines import ASSUMED_NOISE, ENOUGH_HISTORY, OUTLIER
from opwatch.analysis.verdicts.judging import HISTORY
from opwatch_agent.wire.answers import Difference

_CONFIDENCE = 0.95


def margin(rows: Sequence[Difference], scores: Scores | None, head: int, links: int) -> float:
    """Half of the interval's width, as a logarithm, for one device's rows.

    `head` is a position on the default branch. A mean that is linked across changes of environment
    is a product of several `links`, each with its own noise.
    """
    # SciPy is slow to import, and most commands report nothing.
    from scipy.special import ndtri, stdtrit

    tail = (1 + _CONFIDENCE) / 2
    noises = [row.noise / abs(row.base) for row in rows if row.noise is not None and row.base]
    past = scores.scores[: max(bisect_right(scores.positions, head), HISTORY)] if scores else []
    moves = np.abs(np.diff(np.log(past[-HISTORY:])))
    if len(moves) < ENOUGH_HISTORY:
        # Without a history to show otherwise, all the series are taken to move as one.
        return float(ndtri(tail)) * math.sqrt(2 * links) * fmean(noises or [ASSUMED_NOISE])
    # Real steps are no noise. Three quarters of Gaussian noise lie within 1.15 deviations.
    usual = moves[moves <= OUTLIER * np.quantile(moves, 0.75) / 1.15]
    together = stdtrit(len(usual), tail) * math.sqrt(np.mean(usual**2))
    apart = ndtri(tail) * math.sqrt(2) * math.hypot(*noises) / len(rows)
    return float(max(together, apart)) * math.sqrt(links)
