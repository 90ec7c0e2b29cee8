"""What is left of an incident or a change at the head, as pages and reports write it."""

from opwatch.pages import phrases
from opwatch_agent.wire import wording
from opwatch_agent.wire.answers import Change, Incident

_FAULTS = {"wrong_result": "wrong", "failure": "failing", "unstable": "unstable"}
_ENDINGS = {
    "undone": "gone at the head",
    "unmeasured": "no longer measured",
    "vanished": "no longer in the results",
    None: "not analysed yet",
}


def remnant(incident: Incident) -> str:
    """What is left of an incident that stands, in a word: "28%" or "failing"."""
    if incident.kind in _FAULTS:
        return _FAULTS[incident.kind]
    if any(change.ratio for change in incident.changes):
        return wording.amount(1 + incident.severity)
    return "worse" if incident.kind == "regression" else "better"


def standing(incident: Incident) -> str:
    if incident.standing == "stands":
        return f"still {remnant(incident)} at the head"
    if incident.standing == "undone" and incident.recovered_in:
        return "recovered"
    if incident.standing == "vanished" and any(event.mute for event in incident.history):
        return "muted, or no longer in the results"
    return _ENDINGS[incident.standing]


def at_head(change: Change) -> str:
    """The head against the level before a change, as in "12% slower"."""
    if change.recovered_in:
        return "recovered"
    if change.remaining is None:
        return "not measured"
    if change.at_head:
        return phrases.change(change.at_head, change.series)
    return "still there" if change.remaining else "gone"
