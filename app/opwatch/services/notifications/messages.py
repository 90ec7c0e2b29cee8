"""What the outbox holds. Links are added on sending, from the settings of the moment."""

from datetime import datetime
from typing import Literal
from urllib.parse import quote

from opwatch_agent.wire.answers import Answer, Incident
from opwatch_agent.wire.jobs import Bisection


class Message(Answer):
    """For a webhook or Slack."""

    version: Literal[1] = 1
    type: str
    timestamp: datetime
    project: str
    simulated: bool
    text: str
    incident: Incident | None = None
    bisection: Bisection | None = None

    def link(self, public_url: str) -> str | None:
        page = f"/incidents/{self.incident.id}" if self.incident else ""
        return project_link(public_url, self.project, page)


class VerdictUpdate(Answer):
    """For GitHub: a commit whose verdict may have changed. It is worked out on sending."""

    version: Literal[1] = 1
    commit: str
    branch: str | None
    """None leaves it to the commit's runs to say which pull request it belongs to."""
    fault: str | None = None
    """Why the lab could not measure it."""
    only_if_changed: bool = False
    """Nothing is sent if GitHub already has the same status and comment."""


def project_link(public_url: str, project: str, page: str) -> str | None:
    return f"{public_url.rstrip('/')}/p/{quote(project, safe='')}{page}" if public_url else None
