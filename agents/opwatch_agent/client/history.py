"""Telling the server what a checkout knows of the history: ancestry and tags."""

from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel

from opwatch_agent import checkout, git
from opwatch_agent.client.api import Client
from opwatch_agent.client.http import RefusedError, ServerError, project_path
from opwatch_agent.terminal import warn
from opwatch_agent.wire import Commit

# Enough to reach any fork point in use, and few enough to send with every upload.
_ANCESTORS = 5000


class _Project(BaseModel):
    default_branch: str


def ancestry(repo: Path, head: str) -> list[Commit]:
    """What lets the server find where a commit left the default branch."""
    return git.graph(repo, *filter(None, [head, git.default_branch(repo)]), limit=_ANCESTORS)


def send_ancestry(server: Client, project: str, sha: str) -> None:
    """Send an uploaded commit's ancestry, if the checkout has it.

    No branch's head is sent, because this clone's may be stale.
    """
    try:
        if (repo := checkout.here()) and git.resolve(repo, sha) == sha:
            server.post_commits(project, ancestry(repo, sha))
    except (ServerError, git.GitError) as error:
        warn(f"the commit's ancestry was not sent: {error.message}")


def send_tags(server: Client, project: str, tags: Mapping[str, str]) -> bool:
    """Whether the server took them. Nothing else depends on that, and an old one does not."""
    try:
        server.post_tags(project, tags)
    except RefusedError as error:
        warn(f"the tags were not sent: {error.message}")
        return False
    return True


def default_branch(server: Client, project: str) -> str:
    return server.call("GET", project_path(project, "").rstrip("/"), _Project).default_branch
