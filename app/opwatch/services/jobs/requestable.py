"""Which devices a request for a commit would reach, so that no page offers one in vain."""

from datetime import UTC, datetime

from pydantic import TypeAdapter, ValidationError

from opwatch.services import history
from opwatch.services.access.actors import Actor
from opwatch.services.jobs import agents, requests, views
from opwatch.store.database import Db
from opwatch.store.jobs import StoredAgent
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Answer
from opwatch_agent.wire.jobs import Hash, RequestStatus

_HASH: TypeAdapter[str] = TypeAdapter(Hash)


class Requestable(Answer):
    commit: str
    branch: str | None
    """Where its runs would be filed, if it is not on a watched branch."""
    devices: list[str]
    """Those whose agents would measure it, and are not doing so for a request already."""
    under_way: list[str]
    """Those on which a request's job for it is queued or running."""
    obstacle: str | None
    """Why no agent would measure it, if none would."""
    latest: RequestStatus | None


def of(db: Db, project: Project, sha: str, actor: Actor | None) -> Requestable:
    """Someone who has not signed in may yet do so with any role."""
    approved = actor is None or requests.may_approve(actor)
    commit_id = history.get_commit(db, project, sha, "commit")
    commits = history.of(db, project)
    node = commits.graph[commit_id]
    known = agents.remembered(db, project, datetime.now(UTC))
    serving = requests.branches_by_offer(db, project, known)
    holding = {
        branch
        for branch in set(serving.values()) & {commits.default_branch, *commits.branches}
        if commit_id in commits.line(branch).positions
    }
    able = {
        offer.device
        for agent in known
        for offer in agent.offers
        if serving[offer] == agent.announcement.branch
        and (serving[offer] in holding or (approved and agent.announcement.pull_requests))
        and _is_hash(node.sha)
    }
    earlier = views.requests_for(db, project, node.sha)
    under_way = {job.device for request in earlier for job in request.jobs if not job.finished_at}
    return Requestable(
        commit=node.sha,
        branch=None if holding else min(node.branches - {""}, default=None),
        devices=sorted(able - under_way),
        under_way=sorted(under_way),
        obstacle=None if able else _obstacle(node.sha, known),
        latest=earlier[-1] if earlier else None,
    )


def _is_hash(sha: str) -> bool:
    try:
        _HASH.validate_python(sha)
    except ValidationError:
        return False
    return True


def _obstacle(sha: str, known: list[StoredAgent]) -> str:
    if not known:
        return "no agent is watching this project"
    if not any(agent.offers for agent in known):
        return "the agents have no device that is active"
    if not _is_hash(sha):
        return "it is a label, and agents build only git commits"
    if not any(agent.announcement.pull_requests for agent in known if agent.offers):
        return 'it is not on a watched branch, and no watch file has pull_requests = "approved"'
    return "it is not on a watched branch, so asking for it takes the role ci or admin"
