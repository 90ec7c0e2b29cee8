"""The steps to a verdict: telling the server of a commit, requesting it, and waiting."""

import math
import re
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from opwatch_agent import checkout, git
from opwatch_agent.client import history
from opwatch_agent.client.api import Client
from opwatch_agent.client.http import ServerError, UnavailableError, project_path
from opwatch_agent.errors import AgentError
from opwatch_agent.terminal import say, warn
from opwatch_agent.wire import summary
from opwatch_agent.wire.answers import Gate
from opwatch_agent.wire.jobs import RequestStatus
from opwatch_agent.wire.text import short

_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 10.0
_UNDER_WAY = ("waiting", "running")


@dataclass(frozen=True)
class Question:
    project: str
    head: str
    base: str | None
    require: list[str]
    # Every row is fetched if there are no more than this, and else only the notable ones.
    most_rows: float = math.inf


def send_ancestry(server: Client, project: str, repo: Path | None, head: str) -> None:
    """Let the server find the fork point. No head is sent: this clone's may be stale."""
    if not (repo and server.has_token and git.resolve(repo, head) == head):
        return
    graph = history.ancestry(repo, head)
    try:
        # A write would create a misspelt project.
        if not _exists(server, project):
            return
        server.post_commits(project, graph)
    except ServerError as error:
        if error.status == 401:
            raise
        warn(f"the commit's ancestry was not sent: {error.message}")
        return
    if any(commit.parents is None for commit in graph):
        warn("the clone is shallow, which may hide the fork point. Fetch its whole history.")


def _exists(server: Client, project: str) -> bool:
    try:
        server.send("GET", project_path(project, "series"), params={"limit": 1})
    except ServerError as error:
        if error.status != 404:
            raise
        return False
    return True


def request(
    server: Client,
    project: str,
    repo: Path | None,
    sha: str,
    branch: str | None,
    devices: list[str],
) -> RequestStatus:
    if not re.fullmatch(r"[0-9a-fA-F]{7,64}", sha):
        raise AgentError(
            f"{sha!r} is not a commit's hash", "Give 7 or more of its digits, or run in a checkout."
        )
    if not branch and repo and git.resolve(repo, sha):
        branch = checkout.find_branch(repo, git.commit(repo, sha), None)
    is_new = not _exists(server, project)
    status = server.request(project, sha, branch, devices)
    if is_new:
        warn(f"the project {project!r} is new, so no agent watches it yet. Is --project right?")
    say(f"Request {status.id} for {short(status.commit)}: {status.message}")
    return status


def await_verdict(
    server: Client, question: Question, seconds: float, status: RequestStatus | None = None
) -> Gate:
    """Ask until all have reported or the time is up. A server that is away is waited for too."""
    deadline = time.monotonic() + seconds
    ask = partial(server.gate, question.project, question.head, question.base, question.require)
    pause, said = _FIRST_PAUSE, status and status.message
    while True:
        try:
            # The request first: once it is done, the gate that follows has seen all of its runs.
            if status and status.state in _UNDER_WAY:
                status = server.request_status(question.project, status.id)
            gate = ask(notable=seconds > 0 or question.most_rows < math.inf)
            is_final = _awaited(gate, status) is None or time.monotonic() >= deadline
            if is_final and len(gate.rows) < sum(gate.counts.values()) <= question.most_rows:
                gate = ask(notable=False)
        except UnavailableError as error:
            if time.monotonic() >= deadline:
                raise
            awaited: str | None = error.message
        else:
            awaited = _awaited(gate, status)
            if is_final:
                return _pending_until_complete(status, gate)
        if awaited != said:
            say(f"Waiting: {awaited}")
            said = awaited
        time.sleep(max(0.0, min(pause, deadline - time.monotonic())))
        pause = min(pause * 1.5, _LONGEST_PAUSE)


def _awaited(gate: Gate, status: RequestStatus | None) -> str | None:
    """What there is to wait for, if anything."""
    if status and status.state != "done":
        return status.message if status.state in _UNDER_WAY else None
    pending = [part for part in gate.devices if part.verdict == "pending"]
    late = [part.device for part in pending if part.required and not part.held]
    if late:
        return f"results from {', '.join(late)}"
    if gate.explaining:
        return "the lab to explain the slowdown"
    return gate.reason if gate.verdict == "pending" else None


def _pending_until_complete(status: RequestStatus | None, gate: Gate) -> Gate:
    """A pass on part of what was requested is not yet a pass."""
    if not status or status.state == "done" or gate.verdict == "fail":
        return gate
    lead = summary.sentence(gate.rows, f"Request {status.id} is not complete", gate)
    reason = f"{lead} {status.message}"
    return gate.model_copy(update={"verdict": "pending", "reason": reason})
