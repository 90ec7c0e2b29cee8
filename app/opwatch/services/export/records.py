"""The export format: a header line, then one record a line, then a line that marks the end."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from opwatch.store.projects import ProjectSettings
from opwatch_agent.wire import CommitGraph, Run
from opwatch_agent.wire.answers import Cause, IncidentKind, State
from opwatch_agent.wire.explanation import Explanation
from opwatch_agent.wire.fields import Document, Facts, Key, Moment, Revision, Segment, Size, Text
from opwatch_agent.wire.policy import Policy
from opwatch_agent.wire.triage import Mute

# Raise it with any change to these records, and go on reading every earlier version.
VERSION = 2
# The fields of an incident's record that are stored just as they are written.
PLAIN_INCIDENT_FIELDS = (
    *("kind", "cause", "state", "triaged_cause", "triaged_state"),
    *("confirmed", "kept", "listed", "opened_at", "held_open", "reopened", "assignee", "gradual"),
)
PLAIN_EXPLANATION_FIELDS = (
    *("base", "head", "improvement", "device", "bench", "variant", "slowdown", "created_at"),
)

_IncidentId = Annotated[int, Field(gt=0, lt=2**30)]


class Header(Document):
    opwatch_export: int
    project: Segment
    settings: ProjectSettings
    policy: Policy = Policy()
    mutes: list[Mute] = Field(default_factory=list)
    branches: list[Key | Literal[""]]
    """In the order in which they were first seen. The empty name is that of runs without one."""


class GraphRecord(CommitGraph):
    type: Literal["graph"] = "graph"


class DeviceRecord(Document):
    type: Literal["device"] = "device"
    name: Key
    aliases: list[Key]
    description: dict[Text, Text]
    retired: bool
    last_run_at: Moment


class RunRecord(Document):
    type: Literal["run"] = "run"
    digest: Key
    """Of the run as it was sent, by which a repeat is still known once its samples are pruned."""
    received_at: Moment
    hidden: bool
    epoch: dict[Text, Text] | None = None
    """The facts of its epoch, which may have begun before all of the run's were recorded."""
    run: Run


class SeriesName(Document):
    suite: Text
    name: Text
    params: Facts
    version: Text
    metric: Text
    backend: Text
    variant: Text


class JoinRecord(Document):
    type: Literal["join"] = "join"
    device: Key
    series: SeriesName
    into: SeriesName


class AcceptanceRecord(Document):
    type: Literal["acceptance"] = "acceptance"
    commit: Revision
    series: Key
    note: Text | None
    actor: Text
    at: Moment


class EventRecord(Document):
    at: Moment
    actor: Text
    state: State | None
    cause: Cause | None
    note: Text | None
    link: Annotated[Text, Field(pattern=r"^(https?://\S+)?$")] | None
    assignee: Text | None = None
    mute: Text | None = None


class IncidentRecord(Document):
    """An incident's id and triage. Analysis finds its changes again."""

    type: Literal["incident"] = "incident"
    id: _IncidentId
    merged: list[_IncidentId]
    """The ids of the incidents that were merged into it."""
    kind: IncidentKind
    cause: Cause
    state: State
    triaged_cause: Cause | None
    triaged_state: State
    confirmed: bool
    kept: bool
    listed: bool
    last_good: Revision | None
    first_bad: Revision
    pinned_last_good: Revision | None
    pinned_first_bad: Revision | None
    recovered_in: Revision | None
    devices: list[Key]
    opened_at: Moment
    history: list[EventRecord]
    held_open: bool = False
    reopened: bool = False
    assignee: Text | None = None
    gradual: bool = False


class SeenChangeRecord(Document):
    series: SeriesName
    kind: IncidentKind
    last_good: Revision | None
    first_bad: Revision
    before: float | None
    after: float | None


class SeenRecord(Document):
    """Some of the changes that an incident had on one device when its state was last set."""

    type: Literal["seen"] = "seen"
    incident: _IncidentId
    head: Revision
    """The newest measured commit at that time."""
    device: Key
    changes: list[SeenChangeRecord]


class ExplanationRecord(Document):
    """An incident finds it by its two commits."""

    type: Literal["explanation"] = "explanation"
    base: Revision
    head: Revision
    improvement: bool
    device: Key
    bench: Key
    variant: Text
    slowdown: Size | None
    created_at: Moment
    explanation: Explanation


class EndRecord(Document):
    type: Literal["end"] = "end"


Record = (
    GraphRecord
    | DeviceRecord
    | RunRecord
    | JoinRecord
    | AcceptanceRecord
    | IncidentRecord
    | SeenRecord
    | ExplanationRecord
    | EndRecord
)
RECORD: TypeAdapter[Record] = TypeAdapter(Annotated[Record, Field(discriminator="type")])
