"""Judging commits that were measured again, interleaved with the two ends of a change.

Position 0 is the last good commit, and `last` the first bad one. Only trials of one step are
compared with each other, so a machine that drifts between steps misleads nobody.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import Literal, NamedTuple

Repetition = Literal["repeated", "not_repeated", "unsure"]
Side = Literal["good", "bad", "between", "unsure", "untestable"]

# How often a step measures each commit, and how often a commit is measured before giving up.
ROUNDS = 3
MOST_RUNS = 15
# The log odds on which a search moves on, and those that its answer must have.
LIKELY = 4.0
CERTAIN = 7.0
# A commit lies between the levels if it is this share of the change away from both.
SMALLEST_SHARE = 0.2
# How much less precise a median is than a mean.
_MEDIAN_ERROR = 1.2
# The median distance between two normal values, in standard deviations.
_MEDIAN_DISTANCE = 0.954
# How often a good commit is taken to fail for reasons of its own.
_STRAY_FAULTS = 0.005


class Trial(NamedTuple):
    step: int
    position: int
    # None if the run says nothing, as when the commit does not build. For a fault, 1 if the run
    # showed it and 0 if the run was ok.
    value: float | None


@dataclass(frozen=True)
class Symptom:
    # A `fault` is a wrong or failed result, which may come and go. A broken `build` does not.
    kind: Literal["level", "fault", "build"]
    # For a level: the new one minus the old one, and the standard deviation in the history.
    size: float = 1.0
    noise: float = 0.0


class Assessment(NamedTuple):
    """Where a commit stands between the two ends."""

    side: Side
    runs: int
    # Whether an answer may rest on it.
    certain: bool = False
    # How much of the change it has, where 0 is the good end and 1 the bad one.
    share: float = 0.0


def repetition(symptom: Symptom, last: int, trials: Sequence[Trial]) -> Repetition:
    """Whether the two ends still differ as the change said."""
    values = _comparable(symptom, last, trials)
    good, bad = values.get(0), values.get(last)
    if not good or not bad:
        return "unsure"
    runs = min(len(good), len(bad))
    if symptom.kind == "build":
        return "repeated" if min(bad) > min(good) else "not_repeated"
    if symptom.kind == "fault":
        if sum(bad) >= 2 and _rate(bad) >= 4 * _rate(good):
            return "repeated"
        # A race may show in one run of several.
        return "not_repeated" if runs >= 3 * ROUNDS and not any(bad) else "unsure"
    size = abs(symptom.size)
    gap = (median(bad) - median(good)) * math.copysign(1, symptom.size)
    error = _MEDIAN_ERROR * noise(symptom, trials) * math.sqrt(2 / runs)
    if gap > max(3.3 * error, size / 4):
        return "repeated"
    # A change is found where it happens to look large, so at first half of it must be ruled out.
    ruled_out = size if runs >= MOST_RUNS else size / 2
    return "not_repeated" if gap + 3 * error < ruled_out else "unsure"


def assessments(symptom: Symptom, last: int, trials: Sequence[Trial]) -> dict[int, Assessment]:
    """Every commit that was tried, oldest first. The ends must have `repeated`."""
    values = _comparable(symptom, last, trials)
    deviation = noise(symptom, trials)
    by_position = {trial.position: Assessment("untestable", 0) for trial in trials}
    for position, own in values.items():
        if symptom.kind == "level":
            by_position[position] = _by_level(
                own, values[0], values[last], deviation, symptom.noise
            )
        elif symptom.kind == "fault":
            by_position[position] = _by_fault(own, values[last])
        else:
            by_position[position] = Assessment(
                "bad" if min(own) else "good", len(own), True, min(own)
            )
    by_position[0] = Assessment("good", len(values[0]), True, 0.0)
    by_position[last] = Assessment("bad", len(values[last]), True, 1.0)
    return dict(sorted(by_position.items()))


def noise(symptom: Symptom, trials: Sequence[Trial]) -> float:
    """The history's standard deviation, or the reruns' own if that is larger."""
    distances = [
        abs(one - other) for values in _groups(trials).values() for one, other in pairwise(values)
    ]
    return max(symptom.noise, median(distances or [0.0]) / _MEDIAN_DISTANCE)


def _by_level(
    own: list[float], good: list[float], bad: list[float], deviation: float, history: float
) -> Assessment:
    gap = median(bad) - median(good)
    share = (median(own) - median(good)) / gap
    # The ends' midpoint, which each value is taken from, adds half as much variance again.
    error = max(_MEDIAN_ERROR * deviation * math.sqrt(1.5 / len(own)) / abs(gap), 1e-9)
    inside = min(share, 1 - share)
    # Reruns do not average out what differs from build to build, which the history includes.
    if inside > max(SMALLEST_SHARE, 2 * history / abs(gap)):
        apart = inside > 3.5 * error and len(own) >= ROUNDS
        return Assessment("between" if apart else "unsure", len(own), len(own) > ROUNDS, share)
    return _by_odds((share - 0.5) / error**2, len(own), share)


def _by_fault(own: list[float], bad: list[float]) -> Assessment:
    rate, faults = _rate(bad), sum(own)
    odds = faults * math.log(rate / _STRAY_FAULTS)
    odds += (len(own) - faults) * math.log((1 - rate) / (1 - _STRAY_FAULTS))
    return _by_odds(odds, len(own), float(odds > 0))


def _by_odds(odds: float, runs: int, share: float) -> Assessment:
    side: Side = "unsure" if abs(odds) < LIKELY else "bad" if odds > 0 else "good"
    return Assessment(side, runs, abs(odds) >= CERTAIN and runs >= ROUNDS, share)


def _rate(faults: list[float]) -> float:
    """How often a commit shows its fault. A few runs never make that 0 or 1."""
    return (sum(faults) + 0.5) / (len(faults) + 1)


def _comparable(symptom: Symptom, last: int, trials: Sequence[Trial]) -> dict[int, list[float]]:
    """Each position's values. Levels count from the midpoint of the ends in their own step."""
    groups = _groups(trials)
    values: dict[int, list[float]] = defaultdict(list)
    for (step, position), own in groups.items():
        if symptom.kind != "level":
            values[position] += own
        elif (step, 0) in groups and (step, last) in groups:
            midpoint = (median(groups[step, 0]) + median(groups[step, last])) / 2
            values[position] += [value - midpoint for value in own]
    return dict(values)


def _groups(trials: Sequence[Trial]) -> dict[tuple[int, int], list[float]]:
    groups = defaultdict(list)
    for step, position, value in trials:
        if value is not None:
            groups[step, position].append(value)
    return dict(groups)
