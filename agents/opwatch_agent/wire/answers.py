"""What the server answers. Values are in base units; a client ignores fields it does not know."""

from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

from opwatch_agent.wire.run import Better, Scalar, Status

Verdict = Literal[
    "regression", "improvement", "unchanged", "inconclusive", "new", "missing", "wrong", "failed"
]
GateVerdict = Literal["pass", "fail", "pending", "no_baseline"]
IncidentKind = Literal["regression", "improvement", "wrong_result", "failure", "unstable"]
Cause = Literal["commit", "environment", "machine", "unknown"]
State = Literal["open", "acknowledged", "expected", "noise", "recovered"]
# What an incident's changes amount to at the head: one is still there, they were undone, their
# series are no longer measured, or they have left the results.
Standing = Literal["stands", "undone", "unmeasured", "vanished"]
# Where a verdict's noise came from.
Basis = Literal["history", "samples", "none"]

Item = TypeVar("Item")


class Answer(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class Page(Answer, Generic[Item]):
    """Part of a list. `next` is the `cursor` that gives the following part."""

    # Pydantic would look for each subscript's docstrings on the line that subscripts it.
    model_config = ConfigDict(use_attribute_docstrings=False)

    items: list[Item]
    next: str | None = None


class FieldError(Answer):
    field: str
    message: str


class Problem(Answer):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[FieldError] = []


class Receipt(Answer):
    id: str
    url: str
    """Where the API gives the run back."""
    results: int
    page: str = ""
    """Where people see it."""
    warnings: list[str] = []
    """The histories that the run seems to split in two."""


class ImportReceipt(Answer):
    format: str
    runs: list[Receipt]
    created: int
    """How many of the runs were new."""
    warnings: list[str]
    """What was left out, with its line, and the histories that the runs seem to split in two."""


class GraphReceipt(Answer):
    commits: int
    branches: int


class Health(Answer):
    status: Literal["ok"] = "ok"
    analysis_backlog: int


def case_title(suite: str, name: str, params: dict[str, Scalar]) -> str:
    """A case as people read it: "ops/add_bias[batch=200]"."""
    values = ",".join(f"{key}={value}" for key, value in params.items())
    name = f"{suite}/{name}" if suite else name
    return f"{name}[{values}]" if values else name


class Series(Answer):
    id: int
    case: int
    """Series of one case line up across devices."""
    device: str
    backend: str
    variant: str
    suite: str
    name: str
    params: dict[str, Scalar]
    version: str
    metric: str
    unit: str
    better: Better | None
    """Null, with an empty metric and unit, for a case that has only ever failed."""
    control: bool

    @property
    def title(self) -> str:
        """The case as people read it: "ops/add_bias[batch=200]"."""
        return case_title(self.suite, self.name, self.params)


class Point(Answer):
    commit: str
    epoch: str
    value: float
    runs: int


class Baseline(Answer):
    level: float
    commits: list[str]
    """The points whose median is the level, oldest first."""


class Difference(Answer):
    """One series at the head, against its base."""

    series: Series
    base: float | None = None
    """The value at `base_commit`."""
    head: float | None = None
    ratio: float | None = None
    """Head over base. Null unless both are positive."""
    verdict: Verdict
    reason: str = ""
    message: str | None = None
    """What a wrong or failed result at the head said, such as the end of a build's log."""
    base_commit: str | None = None
    base_status: Status | None = None
    baseline: Baseline | None = None
    noise: float | None = None
    """The run-to-run standard deviation, in the series' unit."""
    basis: Basis = "none"
    judged_ratio: float | None = None
    """The change that the verdict is about: the head's level over the baseline's."""
    detectable: float | None = None
    """The smallest slowdown that one run would have shown as a regression, as a share."""
    implausible: bool = False
    """The head's time is 0 or less, so the work probably did not run. It is `inconclusive`."""
    incident: int | None = None
    """The incident that holds this change, if it happened on the default branch."""
    muted: bool = False
    accepted: bool = False
    fails_gate: bool = False
    doubtful: bool = False
    """It is inconclusive and at least 10% worse, or implausible, and not muted or accepted."""
    lost: bool = False
    """The base measured it, the head did not or skipped it, and it is not muted."""
    rule: dict[str, Any] | None = None
    """The policy's rule that decided it, as the policy has it."""


class DeviceMean(Answer):
    device: str
    slowdown: float | None = None
    """The geometric mean over the device's times and rates, above 1 when worse."""
    cases: int = 0
    """How many series are in that mean."""


class DifferencePage(Page[Difference]):
    """Part of a comparison's rows. The other fields are about all of them."""

    base: str | None = None
    """The base that was named, or else the merge base. A row may use an earlier commit."""
    reason: str = ""
    doubtful: int = 0
    lost: int = 0
    devices: list[DeviceMean] = []


class GateDevice(DeviceMean):
    verdict: GateVerdict
    required: bool
    base: str | None
    distance: int | None
    """How many commits the base lies before the merge base. Null across a break in the graph."""
    awaited: list[str] = []
    """The suites and variants that the base has and the head does not have yet."""
    held: bool = False
    """It is pending because it has a doubtful row, and the policy says to hold."""


class Gate(Answer):
    verdict: GateVerdict
    reason: str
    head: str
    merge_base: str | None
    devices: list[GateDevice]
    rows: list[Difference]
    doubtful: int = 0
    lost: int = 0
    counts: dict[str, int] = {}
    """How many series have each verdict, whether or not `rows` lists them."""
    clues: list[str] = []
    """What the lab found in the code of a commit that fails, the likeliest cause first."""
    explaining: bool = False
    """The lab is still looking for those."""


class DevicePair(Answer):
    """One case on two devices."""

    series_a: Series
    series_b: Series
    a: float
    b: float
    ratio: float | None
    """B over A. Null unless both are positive, and both statuses are `ok`."""
    commit_a: str
    commit_b: str
    status_a: Status = "ok"
    """Of the newest result. Unless it is `ok`, `a` is the last good value, from `commit_a`."""
    status_b: Status = "ok"


class Change(Answer):
    series: Series
    ratio: float | None
    before: float | None
    after: float | None
    last_good: str | None
    first_bad: str
    confirmed: bool
    remaining: float | None
    """The share of the change that is still there at the head, from 0 to 1."""
    recovered_in: str | None
    at_head: float | None = None
    """The head's level over `before`. Null if the series is no longer measured, or has no ratio."""


class Event(Answer):
    """One entry in an incident's history."""

    at: datetime
    actor: str
    state: State | None = None
    cause: Cause | None = None
    note: str | None = None
    link: str | None = None
    assignee: str | None = None
    """Empty if it was removed."""
    mute: str | None = None
    """Which cases were muted or unmuted, and why, as a sentence."""


class Incident(Answer):
    id: int
    kind: IncidentKind
    cause: Cause
    state: State
    confirmed: bool
    summary: str
    """The incident as one sentence."""
    last_good: str | None
    first_bad: str
    last_good_at: datetime | None
    first_bad_at: datetime | None
    commits: int | None
    """How many commits are suspects. Null where the range crosses a break in the graph."""
    recovered_in: str | None
    severity: float
    """The largest change that remains at the head, as a share of the level before it."""
    devices: list[str]
    unaffected_devices: list[str]
    evidence: list[str]
    changes: list[Change]
    """The largest first."""
    change_count: int | None = None
    """How many changes it has, whether or not `changes` lists them. Null from an older server."""
    note: str | None
    link: str | None
    history: list[Event]
    opened_at: datetime
    needs_attention: bool | None = None
    """Whether it is work for someone. Null only from a server that does not say."""
    standing: Standing | None = None
    """What is left of it at the head. Null until it has been analysed."""
    assignee: str | None = None
    """A person or a team. The policy's `owner` is the first."""
    clue: str | None = None
    """The leading clue of its explanation, if it has one."""
    gradual: bool = False
    """A drift: it took from `last_good` to `first_bad` to happen, and no commit is a suspect."""


class IncidentPage(Page[Incident]):
    model_config = ConfigDict(use_attribute_docstrings=True)

    analysed: bool | None = None
    """False while there are runs that the incidents do not yet reflect."""
