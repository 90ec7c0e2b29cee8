"""Devices, the agents that drive them, and the jobs that wait for them."""

from datetime import UTC, datetime, timedelta

from opwatch.services import history, jobs
from opwatch.services.history import runs
from opwatch.services.history.devices import get as get_device
from opwatch.services.history.runs import RunSummary
from opwatch.services.incidents import wording
from opwatch.services.incidents.triage import UNRESOLVED
from opwatch.services.views import headlines
from opwatch.services.views.headlines import Headlines
from opwatch.store import browsing, devices
from opwatch.store.database import Db
from opwatch.store.incidents import IncidentFilter
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Answer, Page
from opwatch_agent.wire.jobs import Agent, Job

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
    quiet: bool


class Lab(Answer):
    devices: list[DeviceState]
    agents: list[Agent]
    queue: list[Job]
    finished: list[Job]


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
                **vars(device) | {"last_contact_at": contact}, quiet=silent and not device.retired
            )
        )
    return states


def of(db: Db, project: Project) -> Lab:
    queue = jobs.queue(db, project)
    newest = jobs.page(db, project, None, _LISTED + len(queue), None).items
    finished = sorted((job.finished_at, job.id, job) for job in newest if job.finished_at)
    return Lab(
        devices=device_states(db, project),
        agents=jobs.list_agents(db, project),
        queue=queue,
        finished=[job for _, _, job in finished[::-1][:_LISTED]],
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
    unresolved = IncidentFilter(UNRESOLVED)
    return DeviceView(
        device=next(state for state in device_states(db, project) if state.name == stored.name),
        epochs=epochs[::-1],
        incidents=headlines.listed(db, project, unresolved, 1, _LISTED, device_id=stored.id),
        runs=runs.page(db, project, None, stored.name, _LISTED, before),
    )
