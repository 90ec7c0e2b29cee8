"""From the samples of two builds to each function's share of the added time."""

import math
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from opwatch_agent.explain.difference import Difference
from opwatch_agent.explain.sampling import Samples
from opwatch_agent.wire.explanation import FunctionTime, TimeProfile

# A function's time differs if it moved by this share, and by this many deviations of counting.
_LEAST_CHANGE, _DEVIATIONS = 0.1, 3
# Totals this close, in a bench that is known to have changed, mean that it runs for a set time.
_EQUAL_TOTALS = 0.25
_LEAST_TOTAL_CHANGE = 0.02
_MATH_LIBRARIES = frozenset({"libm.so", "libmvec.so"})
_SCALED = (
    "The bench repeats its work for a set time, so the new build's times are estimates: its "
    "samples are scaled to the measured difference."
)
_UNCLEAR = (
    "The samples show no clear difference in processor time. The bench may run for a set time, "
    "wait for something else, or spend little of its time in the case that changed."
)

_Place = tuple[str, str | None]
_Seconds = dict[_Place, float]


@dataclass(frozen=True)
class Sampled:
    before: Samples
    after: Samples
    # How many times longer the new build takes for the same work, if that was measured.
    slowdown: float | None = None
    # Whether the bench is one case, which opwatch's own harness repeats for a set time.
    harnessed: bool = False


def profile(sampled: Sampled, difference: Difference) -> TimeProfile:
    """Every sampled function, those that explain the most first."""
    states = _states(difference)
    artifacts = {PurePosixPath(file.name).name for file in difference.files}
    before, after = (
        {
            place: seconds
            for place, seconds in _seconds(samples, difference).items()
            # The harness starts Python and checks the answer, which is no part of the case.
            if not sampled.harnessed or place[0] in artifacts | _MATH_LIBRARIES
        }
        for samples in (sampled.before, sampled.after)
    )
    note = ""
    if scale := _scale(before, after, sampled):
        after, note = {place: seconds * scale for place, seconds in after.items()}, _SCALED
    gains = _gains(before, after, sampled)
    saved = sampled.slowdown < 1 if sampled.slowdown else sum(gains.values()) < 0
    gains = {place: -gain if saved else gain for place, gain in gains.items()}
    added = sum(gain for gain in gains.values() if gain > 0)
    # Identical code that lost as much ran fewer times, so the two runs did different work.
    offset = -sum(min(gain, 0) for place, gain in gains.items() if states.get(place) == "identical")
    if sum(gains.values()) <= _LEAST_TOTAL_CHANGE * sum(before.values()) or offset > added / 2:
        added, note = 0, _UNCLEAR
    functions = [
        FunctionTime(
            name=place[1],
            file=place[0],
            code=states.get(place, "unknown" if place[0] in artifacts else "outside"),
            before=before.get(place, 0),
            after=after.get(place, 0),
            added_share=max(gain, 0) / added if added else None,
        )
        for place, gain in gains.items()
    ]
    functions.sort(key=lambda time: (-(time.added_share or 0), -max(time.before, time.after)))
    totals = {"before": sum(before.values()), "after": sum(after.values())}
    return TimeProfile(functions=functions, saved=saved, note=note, **totals)


def place_of(file: str, name: str) -> _Place:
    """How perf names a function of an artifact."""
    return PurePosixPath(file).name, name


def _seconds(samples: Samples, difference: Difference) -> _Seconds:
    """Under the new build's names."""
    renamed = {
        place_of(pair.file, pair.before.name): place_of(pair.file, pair.after.name)
        for pair in [*difference.changed, *difference.unchanged]
        if pair.before and pair.after
    }
    seconds: _Seconds = {}
    for place, count in samples.counts.items():
        place = renamed.get(place, place)
        seconds[place] = seconds.get(place, 0) + count * samples.seconds_each
    return seconds


def _gains(before: _Seconds, after: _Seconds, sampled: Sampled) -> _Seconds:
    """The seconds added in each place, or 0 where noise could explain them."""
    gains = {}
    for place in sorted(before.keys() | after.keys(), key=str):
        old, new = before.get(place, 0), after.get(place, 0)
        variance = old * sampled.before.seconds_each + new * sampled.after.seconds_each
        noise = max(_DEVIATIONS * math.sqrt(variance), _LEAST_CHANGE * min(old, new))
        gains[place] = new - old if abs(new - old) > noise else 0
    return gains


def _scale(before: _Seconds, after: _Seconds, sampled: Sampled) -> float | None:
    """For a bench that runs for a set time, the factor that gives both builds the same work.

    In such a bench the totals are equal, and what one function gains the others lose.
    """
    old, new, slowdown = sum(before.values()), sum(after.values()), sampled.slowdown
    if not slowdown or not old or not new:
        return None
    gains = _gains(before, after, sampled).values()
    gained, lost = (sum(max(sign * gain, 0) for gain in gains) for sign in (1, -1))
    equal = abs(math.log(new / old)) < _EQUAL_TOTALS * abs(math.log(slowdown))
    set_time = sampled.harnessed or (equal and min(gained, lost) > max(gained, lost) / 2)
    return slowdown * old / new if set_time else None


def _states(difference: Difference) -> dict[_Place, Literal["changed", "identical"]]:
    states: dict[_Place, Literal["changed", "identical"]] = {}
    for pair in difference.unchanged:
        states[place_of(pair.file, pair.function.name)] = "identical"
    for pair in difference.changed:
        states[place_of(pair.file, pair.function.name)] = "changed"
    return states
