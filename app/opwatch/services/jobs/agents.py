"""The agents that have announced themselves, and what they offer."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from opwatch.errors import NotFound
from opwatch.store import jobs
from opwatch.store.database import Db
from opwatch.store.explanations import StoredExplanation
from opwatch.store.jobs import StoredAgent, StoredJob
from opwatch.store.projects import Project
from opwatch_agent.wire.jobs import MOST_UPCOMING, Agent, Backlog, Offer

# How long a lease lasts, and an agent counts as present, without a heartbeat.
LEASE = timedelta(minutes=2)
# An agent that a nightly timer starts is seldom present, but it is still given jobs.
REMEMBERED = timedelta(days=7)


def get(db: Db, project: Project, agent_id: str) -> StoredAgent:
    for agent in jobs.agents_of(db, project.id):
        if agent.id == agent_id:
            return agent
    raise NotFound(f"the agent {agent_id!r} has not announced itself", "agent")


def remembered(db: Db, project: Project, now: datetime) -> list[StoredAgent]:
    announced = jobs.agents_of(db, project.id)
    return [agent for agent in announced if now - agent.last_contact_at < REMEMBERED]


def offers_of(agents: Iterable[StoredAgent], branch: str) -> set[Offer]:
    """What the agents that watch this branch offer on active devices."""
    watching = (agent for agent in agents if agent.announcement.branch == branch)
    return {offer for agent in watching for offer in agent.offers}


def can_take(agent: StoredAgent, work: StoredJob | StoredExplanation) -> bool:
    return agent.announcement.branch == work.watched and work.offer in agent.offers


def is_present(agent: StoredAgent, now: datetime) -> bool:
    """Whether it has been heard from lately, and did not then say that it was stopping."""
    return now - agent.last_contact_at < LEASE and not agent.announcement.stopped


def item(agent: StoredAgent, now: datetime) -> Agent:
    unused = set(agent.announcement.offers) - set(agent.offers)
    return Agent(
        id=agent.id,
        last_contact=agent.last_contact_at,
        present=is_present(agent, now),
        retired_devices=sorted({offer.device for offer in unused}),
        **dict(agent.announcement) | {"backlog": _backlog(agent, now)},
    )


def _backlog(agent: StoredAgent, now: datetime) -> Backlog | None:
    """The commit that an agent was measuring when it left waits again."""
    backlog = agent.announcement.backlog
    if not backlog or not backlog.begun or is_present(agent, now):
        return backlog
    upcoming = [backlog.begun, *backlog.upcoming][:MOST_UPCOMING]
    return backlog.model_copy(
        update={"waiting": backlog.waiting + 1, "upcoming": upcoming, "begun": None}
    )
