"""What would let the gate catch a smaller slowdown in a series."""

import math
from collections.abc import Sequence
from statistics import median

import numpy as np

from opwatch.analysis.model import Judgement, Point, Rule
from opwatch.analysis.verdicts.arrays import Floats, Ints, quantile
from opwatch.analysis.verdicts.baselines import BASELINE, ENOUGH_HISTORY
from opwatch_agent.wire.text import counted

# Gaussian noise alone sets the limit at five to seven times the noise.
_OUTLIERS_DECIDE = 9
# Below this many seconds, a timer and a launch are a large part of what is measured.
_SHORT_CALL = 1e-5
# The correlation with a device's median series from which the machine is the likely cause.
_MOVES_TOGETHER = 0.7


def follow_the_device(costs: Floats, positions: Ints) -> list[bool]:
    """Whether each row rises and falls with the median of them all. A missing cost is NaN."""
    is_known = ~np.isnan(costs)
    recent = np.unique(positions[is_known])[-BASELINE:]
    if min(len(costs), len(recent)) < ENOUGH_HISTORY:
        return [False] * len(costs)
    is_known &= positions >= recent[0]
    aligned = np.full((len(costs), len(recent)), np.nan)
    aligned[is_known.nonzero()[0], recent.searchsorted(positions[is_known])] = costs[is_known]
    moves = np.diff(aligned)
    common = np.nan_to_num(quantile(moves.T))
    own = np.nan_to_num(moves)
    return list(own @ common > _MOVES_TOGETHER * np.linalg.norm(own, axis=1) * math.hypot(*common))


def advice(points: Sequence[Point], rule: Rule, judged: Judgement, *, follows: bool) -> str:
    """`past` has the series' newest points, up to `BASELINE` of them."""
    detectable, level = judged.detectable or 0, judged.level or 1
    noise = abs((judged.noise or 0) / level)
    if detectable <= rule.smallest:
        return "The policy's smallest change sets this limit, and noise does not."
    if len(points) < ENOUGH_HISTORY:
        return f"Measure more commits: it has only {counted(len(points), 'point')} in this epoch."
    if len(points) >= BASELINE and detectable > _OUTLIERS_DECIDE * noise:
        return "It has outliers or a recent jump. Keep other work off the device, and rerun."
    if follows:
        return "The whole device moves with it. Fix the clocks, and keep other work off the host."
    if _sampling_error(points) > noise / 2:
        return "Take more samples: their spread explains much of the noise."
    if rule.is_time and level < _SHORT_CALL:
        return "The call is very short. Give it more work, or time many calls at once."
    if any(point.spread is not None for point in points):
        return "Runs differ more than their samples do. Pin cores, or run each commit twice."
    return "Run each commit twice, or send samples to show where the noise comes from."


def _sampling_error(points: Sequence[Point]) -> float:
    """The standard error of a run's median, as a share of it."""
    errors = [
        point.spread * math.sqrt(math.pi / 2 / point.samples)
        for point in points
        if point.spread is not None and point.samples > 1
    ]
    return median(errors) if errors else 0
