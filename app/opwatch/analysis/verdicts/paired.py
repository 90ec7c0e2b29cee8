"""Judging two builds from rounds in which each was measured once, side by side.

A round gives each series one difference, so whatever drifts slowly cancels. A verdict is given
only after planned numbers of rounds, and the risk of a false one is split evenly over those
checkpoints and over the series. So all the intervals hold at once, wherever the rounds stop.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean, median

from scipy.special import bdtr, stdtrit

from opwatch.analysis.model import Rule
from opwatch_agent.wire.answers import Verdict

# The chance that any interval misses, in any series at any checkpoint.
RISK = 0.01
_GROWTH = 1.5


@dataclass(frozen=True)
class Plan:
    # The numbers of rounds after which to judge. Empty if too few rounds are allowed.
    checkpoints: tuple[int, ...]
    # The share of `RISK` for one series at one checkpoint.
    risk: float


@dataclass(frozen=True)
class Paired:
    verdict: Verdict
    # Head over base, and its bounds. None unless every value is positive.
    ratio: float | None = None
    interval: tuple[float, float] | None = None


def fewest_rounds(series: int) -> int:
    """Fewer rounds than this cannot tell a change from a series that flips between two levels.

    Such a series shows the same gap in a round one time in four, in either direction, and a few
    such rounds in a row look like a change without any noise.
    """
    return math.ceil(math.log(4 * max(series, 1) / RISK, 4))


def plan(series: int, most_rounds: int) -> Plan:
    checkpoints, rounds = [], fewest_rounds(series)
    while rounds < most_rounds:
        checkpoints.append(rounds)
        rounds = math.ceil(rounds * _GROWTH)
    if most_rounds >= fewest_rounds(series):
        checkpoints.append(most_rounds)
    return Plan(tuple(checkpoints), RISK / max(series * len(checkpoints), 1))


def judge(base: Sequence[float], head: Sequence[float], rule: Rule, risk: float) -> Paired:
    """Judge one series. Both sides have one value a round, for two rounds or more."""
    if min(*base, *head) > 0:
        gaps = [math.log(after / before) for before, after in zip(base, head, strict=True)]
        centre, low, high = _locate(gaps, risk)
        verdict = _verdict(centre, low, high, math.log1p(rule.smallest), rule)
        return Paired(verdict, _ratio(centre), (_ratio(low), _ratio(high)))
    gaps = [after - before for before, after in zip(base, head, strict=True)]
    return Paired(_verdict(*_locate(gaps, risk), rule.smallest * abs(median(base)), rule))


def _verdict(centre: float, low: float, high: float, margin: float, rule: Rule) -> Verdict:
    if -margin <= low and high <= margin:
        return "unchanged"
    if low <= 0 <= high or abs(centre) < margin:
        return "inconclusive"
    return "regression" if (centre > 0) == (rule.better == "lower") else "improvement"


def _locate(gaps: list[float], risk: float) -> tuple[float, float, float]:
    """The typical gap and its bounds: where two intervals overlap, each at half the risk.

    Student's is narrow after few rounds. The sign test's needs more, but ignores outliers.
    """
    count, mean = len(gaps), fmean(gaps)
    error = math.sqrt(math.fsum((gap - mean) ** 2 for gap in gaps) / (count - 1) / count)
    width, rank = _critical_values(count, risk / 2)
    low, high = mean - width * error, mean + width * error
    if rank:
        ordered = sorted(gaps)
        lowest, highest = ordered[rank - 1], ordered[-rank]
        low, high = min(max(low, lowest), highest), max(min(high, highest), lowest)
    return min(max(median(gaps), low), high), low, high


@cache
def _critical_values(count: int, risk: float) -> tuple[float, int]:
    """Student's quantile, and the rank from either end that bounds the median (0 if none does)."""
    rank = next(rank for rank in range(count) if bdtr(rank, count, 0.5) > risk / 2)
    return -float(stdtrit(count - 1, risk / 2)), rank


def _ratio(gap: float) -> float:
    return math.exp(min(gap, 700))
