"""What a timeline is asked for, and what it holds.

An `x` is a position on the default branch. A branch's own commits count on from its fork.
"""

from collections.abc import Collection
from dataclasses import dataclass

from opwatch.services.views.commit import Commit
from opwatch_agent.wire import Status
from opwatch_agent.wire.answers import Answer, Difference, IncidentKind, Series, State
from opwatch_agent.wire.overview import Rates
from opwatch_agent.wire.run import Scalar


@dataclass(frozen=True)
class Focus:
    # The ids of the series to draw. Empty means all, or if they are thinned and too many, a few.
    series: Collection[int] = ()
    # How many measured commits: the newest, or on each side of `around`. None means all.
    last: int | None = None
    around: tuple[int, int] | None = None
    # Commits that bound the range. They outrank `last`.
    start: str | None = None
    end: str | None = None
    branch: str | None = None
    # The commit to which values are relative. By default, the first one shown.
    reference: str | None = None
    # A comparison whose verdicts and baselines to show.
    base: str | None = None
    head: str | None = None
    thinned: bool = True
    with_conditions: bool = True
    with_rates: bool = False
    # The series that should be among those few. None draws all of them, however many.
    preferred: Collection[int] | None = ()


class Dot(Answer):
    x: int
    commit: str
    epoch: str
    status: Status
    value: float | None
    spread: float | None
    """The samples' standard deviation, as a share of the value."""
    runs: int
    run: str | None
    conditions: dict[str, Scalar]


class Level(Answer):
    """A stretch between detected changes, with the level that analysis found at each end."""

    start: int
    end: int
    first: float
    last: float


class Trace(Answer):
    series: Series
    branch: str | None
    """Set if this is a branch's own commits, laid over the default branch."""
    points: list[Dot]
    total: int
    """How many points there were before thinning."""
    levels: list[Level]
    reference: float | None
    rates: Rates = Rates()
    """Those of its newest point."""


class IncidentMark(Answer):
    x: int
    start: int
    """The last good commit's x."""
    id: int
    kind: IncidentKind
    state: State


class EpochMark(Answer):
    x: int
    device: str
    difference: list[str]


class TagMark(Answer):
    x: int
    name: str


class Overlay(Answer):
    """A branch that is laid over the default branch."""

    branch: str
    has_base: bool
    """False if its ancestry is unknown. It is then placed by its date."""


class Timeline(Answer):
    series: list[Series]
    """All of the case's, drawn or not."""
    drawn: list[int]
    """The ids of those that were asked for, or chosen from too many."""
    branches: list[str]
    traces: list[Trace]
    commits: dict[str, Commit]
    incidents: list[IncidentMark]
    epochs: list[EpochMark]
    tags: list[TagMark]
    overlay: Overlay | None
    judged: list[Difference]
    head: str | None
    """The commit that `judged` is about."""
