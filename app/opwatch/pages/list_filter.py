"""The filter of the list of incidents, which an incident's page carries on in its address."""

from dataclasses import asdict, dataclass, replace
from typing import Annotated, Literal, get_args

from fastapi import Depends

from opwatch.services.access.actors import Actor
from opwatch.services.history import devices
from opwatch.services.incidents import search
from opwatch.services.views import headlines
from opwatch.services.views.headlines import KINDS, Order
from opwatch.store import incidents
from opwatch.store.database import Db
from opwatch.store.incidents import IncidentFilter, StoredIncident
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Cause, IncidentKind, State

CHOICES = {"states": get_args(State), "kinds": KINDS, "causes": get_args(Cause)}
_STATES = {
    "unresolved": headlines.CURRENT,
    "attention": IncidentFilter(needs_attention=True),
    "unmeasured": headlines.UNMEASURED,
    "all": IncidentFilter(),
} | {state: IncidentFilter([state]) for state in get_args(State)}


@dataclass(frozen=True)
class ListFilter:
    state: Literal["unresolved", "attention", "unmeasured", "all", State] = "unresolved"
    kind: Literal["", IncidentKind] = ""
    cause: Literal["", Cause] = ""
    device: str = ""
    assignee: str = ""
    q: str = ""
    order: Order = "severity"

    @property
    def query(self) -> dict[str, str]:
        """What differs from the defaults, for links."""
        defaults = asdict(ListFilter())
        return {name: value for name, value in asdict(self).items() if value != defaults[name]}

    def incidents(self, db: Db, project: Project, viewer: Actor | None) -> list[StoredIncident]:
        wanted = replace(
            _STATES[self.state],
            kinds=[self.kind] if self.kind else [],
            causes=[self.cause] if self.cause else [],
        )
        wanted = search.narrow(db, project, wanted, self.assignee, self.q, viewer)
        listed = incidents.listed(db, project.id, wanted)
        if not self.device:
            return listed
        device_id = devices.get(db, project, self.device).id
        return [incident for incident in listed if device_id in incident.device_ids]


Listed = Annotated[ListFilter, Depends()]
