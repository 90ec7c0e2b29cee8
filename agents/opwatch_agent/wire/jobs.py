"""What agents, CI and the server tell each other about jobs.

A job names commits and a bench, and nothing here can carry a command.
"""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from opwatch_agent.wire.answers import Answer
from opwatch_agent.wire.explanation import Explanation
from opwatch_agent.wire.fields import Document, Key, Text

# A bench that broke down is one failed result of this suite, under the bench's name.
BENCH_SUITE = "bench"
# How many of the commits that wait for a watch it names.
MOST_UPCOMING = 10

# In the order in which they are served.
JobKind = Literal["request", "confirm", "bisect"]
# A job that needs another step goes from `leased` back to `queued`.
JobState = Literal["queued", "leased", "done", "failed", "refused", "cancelled"]
# A failed step is tried again, a bounded number of times. A refused one is not.
StepOutcome = Literal["measured", "failed", "refused"]
RequestState = Literal["waiting", "running", "done", "failed"]

# Agents hand these to git, so a label that could read as an option or a ref is not allowed.
Hash = Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{7,64}$", to_lower=True)]
AgentId = Annotated[str, StringConstraints(pattern=r"^[0-9a-z-]{1,64}$")]
Name = Annotated[Key, Field(max_length=1000)]
Sentence = Annotated[Text, Field(max_length=1000)]
Count = Annotated[int, Field(ge=0, lt=2**31)]


class Offer(Document):
    """One bench, with one build, on one device."""

    device: Name
    bench: Name
    variant: Sentence = ""


class Backlog(Document):
    """How far a watch has come with the commits of its branch."""

    measured: Count
    """How many commits it has finished, whatever came of them."""
    waiting: Count
    """How many it has yet to begin."""
    upcoming: Annotated[list[Hash], Field(max_length=MOST_UPCOMING, fail_fast=True)]
    """The first of those that wait, in the order in which it will measure them."""
    begun: Hash | None = None
    """The commit that it is measuring, which is neither finished nor waiting."""


class Announcement(Document):
    """An agent's word on what it can do. It replaces the agent's previous one."""

    host: Name
    branch: Name
    offers: Annotated[list[Offer], Field(max_length=1000, fail_fast=True)]
    pull_requests: bool = False
    """Whether its watch file lets it build approved commits off the branch."""
    activity: Sentence = ""
    backlog: Backlog | None = None
    explains: bool = False
    """It takes an `ExplanationTask`."""
    stopped: bool = False
    """The agent is exiting. It is away from now on, and gives back the job that it holds."""


class LeaseRequest(Document):
    agent: AgentId
    kinds: list[JobKind] = Field(default=["request", "confirm", "bisect"], max_length=3)


class Claim(Document):
    """Which step of a job an agent believes that it holds."""

    agent: AgentId
    step: Count


class Report(Claim):
    """The end of a step. Its runs must have been uploaded first."""

    outcome: StepOutcome
    message: Sentence = ""


class CommitRequest(Document):
    commit: Hash
    branch: Name | None = None
    """Where the runs are filed if the commit is not on the watched branch."""
    devices: Annotated[list[Name], Field(max_length=1000, fail_fast=True)] = Field(
        default_factory=list
    )
    """Empty means every device that an agent offers."""


class Job(Answer):
    id: int
    kind: JobKind
    state: JobState
    device: str
    bench: str
    variant: str
    step: int
    commits: list[Hash]
    """What this step measures, interleaved. To a request's commit the agent adds the merge base.

    A bisection that has ended gives its answer: the commits that it still suspects.
    """
    rounds: int
    """How many times this step measures each of them."""
    branch: str | None
    approved: bool
    """A `ci` token asked, so a watch file may allow a commit that is off its branch."""
    incident: int | None
    request: int | None
    host: str | None
    """Where it runs, or last ran."""
    attempts: int
    """How many of its bounded attempts this step has used."""
    message: str
    """What it found, or why it ended."""
    created_by: str
    created_at: datetime
    finished_at: datetime | None
    wait: float | None = None
    """For a queued job, the estimated seconds until it starts. Null if there is no telling."""


class ExplanationTask(Answer):
    """Two commits whose builds an agent is to compare, with the bench that showed the change."""

    id: int
    device: str
    bench: str
    variant: str
    base: Hash
    head: Hash
    approved: bool
    """As for a job."""
    case_name: str | None
    slowdown: float | None
    """How many times longer that case takes at `head`. Null unless it measures speed."""


class ExplanationReport(Document):
    agent: AgentId
    explanation: Explanation | None = None
    message: Sentence = ""
    """Why there is no explanation."""


class Lease(Answer):
    job: Job | None
    seconds: float
    """How long a lease lasts without a heartbeat."""
    settled: bool
    """Every run has been analysed and no job awaits a retry, so none is about to appear."""
    explain: ExplanationTask | None = None
    """In place of a job, and only for an agent that has announced that it explains."""


class Agent(Answer):
    id: str
    host: str
    branch: str
    offers: list[Offer]
    pull_requests: bool
    activity: str
    last_contact: datetime
    present: bool
    """Whether it has been heard from within the length of a lease, and has not stopped."""
    stopped: bool = False
    """It said that it was exiting. An agent that was killed is only no longer present."""
    backlog: Backlog | None = None
    """As of its last contact. Null for an agent of release 0.1."""
    retired_devices: list[str] = Field(default_factory=list)
    """Those among its offers that get no jobs."""


class RequestStatus(Answer):
    id: int
    commit: str
    branch: str | None
    devices: list[str]
    approved: bool
    state: RequestState
    message: str
    """The state as one sentence."""
    jobs: list[Job]
    created_at: datetime
    finished_at: datetime | None


class Probe(Answer):
    """A commit that a bisection has measured."""

    commit: str
    verdict: Literal["good", "bad", "between", "unsure", "untestable"]
    runs: int
    value: float | None
    """The median, in the series' unit."""


class Suspects(Answer):
    """The commits after `last_good`, up to and including `first_bad`."""

    last_good: str
    first_bad: str
    commits: int


class Bisection(Answer):
    job: Job
    outcome: Literal["culprit", "range", "two_culprits", "not_repeated"] | None
    """Null until it has an answer."""
    summary: str
    """The progress, or the answer, as one sentence."""
    commits: int
    """How many suspects it began with."""
    suspects: list[Suspects]
    probes: list[Probe]
    """Oldest commit first."""
