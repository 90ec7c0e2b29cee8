"""The values that the analysis takes and gives.

A position is a commit's place in a branch's history: larger is later, and gaps are commits that
the series did not measure.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from opwatch_agent.wire import Better, Status
from opwatch_agent.wire.answers import Basis, IncidentKind, Verdict


class Point(NamedTuple):
    """A series at one commit in one epoch. Lists of them are in order of position, then time."""

    position: int
    epoch: str
    status: Status
    # The median of `values`, or NaN if there are none.
    value: float
    # One for each ok result. More than one means that the commit was measured again.
    values: tuple[float, ...]
    # The samples' standard deviation within a run, as a share of the value, if known.
    spread: float | None = None
    samples: int = 1
    # The hashes of the builds behind the results, where the runs gave them.
    builds: frozenset[str] = frozenset()
    # When it was first measured, in seconds since 1970.
    measured_at: float = 0.0
    # How many series were tested together with this one.
    tested: int = 1
    # How many of its results were wrong or failed. More than one confirms the fault.
    faults: int = 0


@dataclass(frozen=True)
class Rule:
    """What counts as a change in one series."""

    better: Better
    # The smallest change that matters, as a share of the level.
    smallest: float = 0.0
    # Whether the values are times, which cannot really be 0.
    is_time: bool = False

    def is_plausible(self, value: float) -> bool:
        return value > 0 or not self.is_time

    def kind_of(self, shift: float) -> Literal["regression", "improvement"]:
        return "regression" if (shift > 0) == (self.better == "lower") else "improvement"

    def matters(self, before: float, after: float) -> bool:
        return after != before and abs(after - before) >= self.smallest * abs(before)


@dataclass(frozen=True)
class Judgement:
    """One point against the points before it."""

    verdict: Verdict
    reason: str = ""
    # The baseline's level, and the positions of the points that make it.
    level: float | None = None
    baseline: tuple[int, ...] = ()
    # The run-to-run standard deviation, in the series' unit.
    noise: float | None = None
    basis: Basis = "none"
    # The change that was judged, as after over before. None unless both are positive.
    ratio: float | None = None
    # The smallest slowdown that a single run would show as a regression, as a share of the level.
    detectable: float | None = None
    # Whether the head is a time of 0 or less.
    is_implausible: bool = False


# A repair is the end of a stretch of wrong or failed results.
ChangeKind = Literal["regression", "improvement", "wrong_result", "failure", "repair"]


class Change(NamedTuple):
    """A step in one series, which happened after `last_good` and no later than `first_bad`."""

    kind: ChangeKind
    # The most likely first point of the new level.
    position: int
    # None if the series was wrong from its first point. Equal to `first_bad` if one commit was
    # measured in both epochs of a change of environment.
    last_good: int | None
    first_bad: int
    epoch: str
    # Differs from `epoch` only in a change of environment.
    epoch_before: str
    confirmed: bool
    before: float | None = None
    after: float | None = None
    noise: float | None = None
    # Whether the build's hash is the same on both sides. None if either side has none.
    same_build: bool | None = None
    # A drift, which took from `last_good` to `first_bad` to happen. Its position is its end.
    gradual: bool = False


@dataclass(frozen=True)
class Detected:
    """What was detected in one series."""

    changes: list[Change]
    # The positions at which the series jumped and then returned.
    excursions: list[int]


@dataclass(frozen=True)
class Outcome:
    """What became of a change, given all the others in its series."""

    # None if it opens no incident: it only undoes an earlier change, or is one more flip.
    kind: IncidentKind | None
    # The share of the change that is still there at the newest point, from 0 to 1.
    remaining: float = 1.0
    recovered_at: int | None = None
