"""The server's answers across devices and releases: report, scores, matrix, curves and noise."""

from typing import Literal

from pydantic import Field

from opwatch_agent.wire.answers import Answer, Basis, Difference, Incident, Series
from opwatch_agent.wire.run import Scalar, Status

# A result's status, or `stale` for a good result that newer commits have not repeated.
CellStatus = Literal["ok", "wrong", "failed", "skipped", "stale"]


class Mean(Answer):
    """A geometric mean over times and rates, without controls and wrong results."""

    slowdown: float | None = None
    """Above 1 when the head is slower. Null if there are no cases."""
    interval: tuple[float, float] | None = None
    """The 95% interval of `slowdown`."""
    cases: int = 0
    """How many series are in the mean."""


class SuiteReport(Mean):
    suite: str


class DeviceReport(Mean):
    device: str
    base: str | None = None
    """The commit that stands for the base on this device: its nearest measured ancestor,
    in the head's environment if there is one."""
    head: str | None = None
    """The head's nearest measured ancestor. Null if the device measured nothing after the base."""
    behind: int | None = 0
    """How many commits its head lies before the head. Null across a break in the graph."""
    base_behind: int | None = 0
    """The same for its base."""
    linked: int = 0
    """How many of the cases were linked across a change of environment, which is left out."""
    suites: list[SuiteReport] = Field(default_factory=list)


class EnvironmentChange(Answer):
    device: str
    difference: list[str]
    """Such as "driver 580 → 590"."""
    slowdown: float | None
    """What it did to the device's times and rates, as a geometric mean."""
    cases: int


class ReleaseReport(Answer):
    base: str
    head: str
    base_name: str
    """The base as people call it: a tag, a branch or a short hash."""
    head_name: str
    backwards: bool = False
    """Whether the head is older than the base. The incidents are told forwards all the same."""
    analysed: bool
    """False while there are runs that `incidents` does not yet reflect."""
    devices: list[DeviceReport]
    suites: list[SuiteReport]
    gains: list[Difference]
    """The largest first, as in `losses`."""
    losses: list[Difference]
    doubtful: list[Difference]
    added: list[Difference]
    removed: list[Difference]
    """The base measured them, and the head did not or skipped them."""
    broken: list[Difference]
    """Wrong or failed at the head, and not so at the base."""
    still_broken: list[Difference]
    mended: list[Difference]
    environment: list[EnvironmentChange]
    incidents: list[Incident]
    """Those that began after the base and were not undone by the head, oldest first."""


class Score(Answer):
    device: str
    suite: str | None
    """Null for the score over all suites."""
    commit: str
    score: float
    """It starts at 100, and 200 is twice as fast."""
    cases: int
    """How many series link it to the commit before, or else how many it starts with."""
    environment: list[str] = Field(default_factory=list)
    """How the environment changed here, if it did. That does not move the score."""


class Rates(Answer):
    """How fast a result moved bytes and computed, where it says how much work it did."""

    bandwidth: float | None = None
    """In B/s."""
    compute: float | None = None
    """In FLOP/s."""
    peak_share: float | None = None
    """The larger of the two as a share of the device's measured peak."""
    bound: Literal["bandwidth", "compute"] | None = None
    """Which peak that is."""


class Cell(Rates):
    """A series' newest result, up to the commit that was asked for."""

    series: Series
    status: CellStatus
    value: float | None
    commit: str
    speedup: float | None = None
    """How many times as good as its baseline it is."""
    baseline: int | None = None
    """The id of the series that it is set against."""


class CurvePoint(Rates):
    x: float
    value: float
    series: int
    case: int


class CurveGap(Answer):
    """A size that was tried and has no value."""

    x: float
    status: Status
    series: int
    case: int


class Curve(Answer):
    device: str
    backend: str
    variant: str
    commit: str
    epoch: str
    suite: str
    name: str
    version: str
    metric: str
    unit: str
    params: dict[str, Scalar]
    """Those other than `x`."""
    points: list[CurvePoint]
    gaps: list[CurveGap] = Field(default_factory=list)


class Noise(Answer):
    series: Series
    noise: float
    """The run-to-run standard deviation, as a share of the level."""
    detectable: float
    """The smallest slowdown that the gate would catch in one run, as a share of the level."""
    basis: Basis
    points: int
    """How many points of its newest epoch the figures rest on."""
    muted: bool
    advice: str
    """What would help. Empty if it is quiet already."""
