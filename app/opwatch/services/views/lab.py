"""Devices, the agents that drive them, and the jobs that wait for them."""

from datetime import UTC, datetime, timedelta

from pydantic import Field

from opwatch.services import history, jobs
from opwatch.services.history import runs
from opwatch.services.history.devices import get as get_device
from opwatch.services.history.runs import RunSummary
from opwatch.services.incidents import wording
from opwatch.services.views import headlines, watches
from opwatch.services.views.headlines import Headlines
from opwatch.services.views.watches import Watch
from opwatch.store import browsing, devices
from opwatch.store.database import Db
from opwatch.store.incidents import IncidentFilter
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Answer, Page
from opwatch_agent.wire.jobs import Agent, Job, RequestStatus

# A device is quiet if the project has moved on without it for this long...
_MOST_LAG = timedelta(days=3)
# ...or if neither it nor its agent has been heard from for this long.
_MOST_SILENCE = timedelta(days=7)
_LISTED = 20


class DeviceState(Answer):
    name: str
    description: dict[str, str]
    last_run_at: datetime
    last_contact_at: datetime
    """Its last upload, or the last word from an agent that offers it."""
    retired: bool
    active: bool
    quiet: bool


class Lab(Answer):
    devices: list[DeviceState]
    agents: list[Agent]
    watches: list[Watch]
    queue: list[Job]
    requests: list[RequestStatus]
    """Those that have no job: they wait for an agent, or have lately ended without one."""
    finished: list[Job]
    known_commits: set[str] = Field(exclude=True)
    """Those of the commits named above that have a page."""


class Epoch(Answer):
    key: str
    environment: dict[str, str]
    difference: list[str]
    """From the epoch that began before it."""
    runs: int
    first_run_at: datetime
    last_run_at: datetime


class DeviceView(Answer):
    device: DeviceState
    epochs: list[Epoch]
    """Newest first."""
    incidents: Headlines
    runs: Page[RunSummary]


def device_states(db: Db, project: Project) -> list[DeviceState]:
    known = devices.of_project(db, project.id).values()
    agents = sorted(jobs.list_agents(db, project), key=lambda agent: agent.last_contact)
    agent_seen_at = {offer.device: agent.last_contact for agent in agents for offer in agent.offers}
    line, now = history.of(db, project).trunk, datetime.now(UTC)
    moments = [line.time_of(line.commits[-1]) if line.commits else None]
    moments += [device.last_run_at for device in known]
    # One host with its clock set ahead must not make the others look quiet.
    newest = min(now, max(filter(None, moments), default=now))
    states = []
    for device in known:
        contact = max(
            device.last_contact_at, agent_seen_at.get(device.name, device.last_contact_at)
        )
        silent = newest - device.last_run_at > _MOST_LAG or now - contact > _MOST_SILENCE
        states.append(
            DeviceState(
                **vars(device) | {"last_contact_at": contact},
                active=device.is_active,
                quiet=silent and device.is_active,
            )
        )
    return states


def of(db: Db, project: Project) -> Lab:
    agents, queue = jobs.list_agents(db, project), jobs.queue(db, project)
    requests = jobs.requests_without_jobs(db, project, _LISTED)
    finished = jobs.last_ended(db, project, _LISTED)
    named = {request.commit for request in requests}
    named.update(*(job.commits for job in queue + finished))
    named.update(*(agent.backlog.upcoming for agent in agents if agent.backlog))
    return Lab(
        devices=device_states(db, project),
        agents=agents,
        watches=watches.of(db, project, agents, queue),
        queue=queue,
        requests=requests,
        finished=finished,
        known_commits=named.intersection(
            node.sha for node in history.of(db, project).graph.values()
        ),
    )


def device(db: Db, project: Project, name: str, before: int | None) -> DeviceView:
    stored = get_device(db, project, name)
    spans = browsing.epochs_of(db, stored.id)
    facts = devices.epoch_environments(db, project.id, [span.key for span in spans])
    epochs = [
        Epoch(
            **vars(span),
            environment=facts[span.key],
            difference=wording.environment_difference(facts[earlier.key], facts[span.key]),
        )
        for earlier, span in zip(spans[:1] + spans, spans, strict=False)
    ]
    wanted = IncidentFilter(needs_attention=True)
    return DeviceView(
        device=next(state for state in device_states(db, project) if state.name == stored.name),
        epochs=epochs[::-1],
        incidents=headlines.listed(db, project, wanted, 1, _LISTED, device_id=stored.id),
        runs=runs.page(db, project, None, stored.name, _LISTED, before),
    )
