"""The run document and the commit graph: what agents send."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from opwatch_agent.wire import units
from opwatch_agent.wire.fields import (
    Amount,
    Document,
    Facts,
    Key,
    Label,
    Moment,
    Number,
    Revision,
    Segment,
    Size,
    Text,
    one_error,
)
from opwatch_agent.wire.fields import Scalar as Scalar
from opwatch_agent.wire.units import Better as Better

Status = Literal["ok", "wrong", "failed", "skipped"]

# The environment keys that move speed. Results that agree on them share an epoch.
EPOCH_KEYS = ("driver", "toolkit", "card", "power")
# The name of the one failed result that stands for a broken build.
BUILD_RESULT = "build"

_Job = Annotated[
    Annotated[int, Field(ge=0, lt=2**31)] | Text, one_error("must be a job's number or name")
]


class Commit(Document):
    sha: Revision
    """A git hash, 7 or more of its first digits, or any other revision label."""
    parents: Annotated[list[Revision], Field(fail_fast=True)] | None = None
    """Left out means unknown, as at a shallow clone's edge. An empty list means a root."""
    committed_at: Moment | None = None
    subject: Text | None = None
    author: Text | None = None
    dirty: bool = False
    """The tree had uncommitted edits, which keeps the run out of the history."""


class Device(Document):
    name: Key
    """The device's identity, whatever backend drives it."""
    host: Text | None = None
    kind: Text | None = None
    vendor: Text | None = None
    model: Text | None = None
    arch: Text | None = None


class Build(Document):
    hash: Key | None = None
    """Over everything under test. A step between equal hashes is not the commit's fault."""
    command: Text | None = None
    """Shown to people, and never run."""
    log: Text | None = None


class Result(Document):
    suite: Text = ""
    name: Annotated[Text, Field(min_length=1)]
    backend: Text = ""
    variant: Text = ""
    params: Facts = Field(default_factory=dict)
    version: Label = ""
    """Change it when the benchmark changes so that old numbers stop being comparable."""
    metric: Text | None = None
    unit: Text | None = None
    better: Better | None = None
    value: Number | None = None
    """Defaults to the samples' median."""
    samples: Annotated[list[Number], Field(fail_fast=True)] | None = None
    deviation: Size | None = None
    """The samples' standard deviation, for tools that report it without the samples."""
    repetitions: Annotated[int, Field(ge=1, le=2**53)] | None = None
    """How many samples `deviation` stands for."""
    status: Status = "ok"
    message: Text | None = None
    verified: bool | None = None
    control: bool = False
    """No commit can change this result, so when it moves the machine did."""
    bytes: Amount | None = None
    operations: Amount | None = None
    details: Facts = Field(default_factory=dict)
    """Facts about this measurement that, unlike `params`, are no part of its case."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.status != "ok":
            return self
        if self.value is None and not self.samples:
            raise ValueError("an ok result needs `value` or `samples`")
        if not self.unit:
            raise ValueError("an ok result needs `unit`")
        if not (self.better or units.parse(self.unit).better):
            raise ValueError(
                f"the unit {self.unit!r} implies no direction: set `better` to lower or higher"
            )
        return self


class Run(Document):
    """One commit on one device with one build. It is stored whole or not at all."""

    id: Annotated[Segment, Field(max_length=200)] | None = None
    """Makes an upload repeatable. Without it, a hash of the document serves."""
    project: Segment
    commit: Commit
    branch: Key | None = None
    device: Device
    environment: Facts = Field(default_factory=dict)
    conditions: Facts = Field(default_factory=dict)
    started_at: Moment | None = None
    bench: Text | None = None
    job: _Job | None = None
    command: Text | None = None
    """How to reproduce the run. It is shown to people and never executed."""
    build: Build | None = None
    results: Annotated[list[Result], Field(min_length=1, fail_fast=True)]


class CommitGraph(Document):
    commits: Annotated[list[Commit], Field(fail_fast=True)] = Field(default_factory=list)
    branches: dict[Key, Revision] = Field(default_factory=dict)
    """Each branch's head."""
    tags: dict[Key, Revision] = Field(default_factory=dict)
    """Each tag's commit. Tags that are left out stay as they are."""
