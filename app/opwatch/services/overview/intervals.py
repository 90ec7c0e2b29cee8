"""The 95% interval of a geometric mean between two commits.

The series of a run rise and fall together, so many cases do not average a device's noise away. The
interval therefore comes from how far the same mean moves between neighbouring commits.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from opwatch.analysis.scores import Scores
from opwatch.analysis.verdicts.baselines import ASSUMED_NOISE, ENOUGH_HISTORY, OUTLIER
from opwatch.analysis.verdicts.judging import HISTORY

_CONFIDENCE = 0.95


@dataclass
class Cases:
    """One device's times and rates that count in a mean."""

    # As logarithms.
    slowdowns: list[float] = field(default_factory=list)
    # As shares of the bases, where they are known.
    noises: list[float] = field(default_factory=list)
    # A mean across changes of environment is a product of several links, each with its own noise.
    links: int = 1

    def add(self, slowdowns: Iterable[float], noises: Iterable[float], links: int = 1) -> None:
        self.slowdowns += slowdowns
        self.noises += noises
        self.links = max(self.links, links)


def margin(cases: Cases, scores: Scores | None, head: int) -> float:
    """Half of the interval's width, as a logarithm. `head` is a default branch's position."""
    # SciPy is slow to import, and most commands report nothing.
    from scipy.special import ndtri, stdtrit

    tail = (1 + _CONFIDENCE) / 2
    noises, links = cases.noises, cases.links
    known = scores.scores[: max(bisect_right(scores.positions, head), HISTORY)] if scores else []
    moves = np.abs(np.diff(np.log(known[-HISTORY:])))
    if len(moves) < ENOUGH_HISTORY:
        # Without a history to show otherwise, all the series are taken to move as one.
        return float(ndtri(tail)) * math.sqrt(2 * links) * fmean(noises or [ASSUMED_NOISE])
    # Real steps are no noise. Three quarters of Gaussian noise lie within 1.15 deviations.
    usual = moves[moves <= OUTLIER * np.quantile(moves, 0.75) / 1.15]
    together = stdtrit(len(usual), tail) * math.sqrt(np.mean(usual**2))
    apart = ndtri(tail) * math.sqrt(2) * math.hypot(*noises) / len(cases.slowdowns)
    return float(max(together, apart)) * math.sqrt(links)
