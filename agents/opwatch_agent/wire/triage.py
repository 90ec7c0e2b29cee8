"""Triage of many incidents at once, muted cases, and which incidents a destination hears of."""

from typing import Annotated

from pydantic import Field

from opwatch_agent.wire.answers import Answer, Incident, IncidentKind, case_title
from opwatch_agent.wire.fields import Document, Facts, Key, Moment, Text
from opwatch_agent.wire.policy import Percentage


class TriageReceipt(Answer):
    items: list[Incident]
    undo: int
    """The id with which the same actor can take this step back, for a day."""


class UndoReceipt(Answer):
    restored: list[int]
    kept: list[int]
    """The incidents that were left alone, because they have been edited or have grown since."""


class Mute(Answer):
    """A case that opens no incident and never fails the gate, on any device."""

    id: Key
    suite: Text
    name: Text
    params: Facts
    metric: Text
    reason: Text
    until: Moment | None = None
    """Null is for good."""
    incident: int
    actor: Text
    at: Moment

    @property
    def title(self) -> str:
        return case_title(self.suite, self.name, self.params)


_Patterns = Annotated[list[Key], Field(default_factory=list, max_length=100)]


class DestinationFilter(Document):
    """An incident passes if one of its changes passes every part. A list needs one of its items."""

    owner: _Patterns
    """Its assignee, or the policy's owner of the series. `*` and `?` are wildcards."""
    device: _Patterns
    suite: _Patterns
    kind: list[IncidentKind] = Field(default_factory=list)
    smallest: Percentage | None = None
    """The least size of a regression or an improvement: "10%"."""
