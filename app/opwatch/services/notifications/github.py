"""The gate's verdict on GitHub: a commit status, and one comment on the pull request."""

import hashlib
import re
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import httpx
from pydantic import BaseModel, TypeAdapter, ValidationError

from opwatch.services import history
from opwatch.services.compare import gate
from opwatch.services.compare.comparisons import marked_if_simulated
from opwatch.services.notifications.calls import Undelivered, call
from opwatch.services.notifications.messages import VerdictUpdate, project_link
from opwatch.store import runs
from opwatch.store.database import Db
from opwatch.store.notifications import StoredDestination
from opwatch.store.projects import Project
from opwatch_agent.wire import markdown, summary
from opwatch_agent.wire.answers import GateVerdict
from opwatch_agent.wire.doubt import MOST_NOTABLE_ROWS
from opwatch_agent.wire.report import Report
from opwatch_agent.wire.text import clipped, printable

Shape = TypeVar("Shape")

_STATES: dict[GateVerdict, str] = {
    "pass": "success",
    "fail": "failure",
    "pending": "pending",
    "no_baseline": "error",
}
_WHOLE_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_NO_COMMIT = "0" * 40
_PULL = re.compile(r"pull/([0-9]{1,9})")
# GitHub refuses a status whose description is longer, or holds a character of four bytes.
_LONGEST_DESCRIPTION = 140
_FOUR_BYTES = re.compile("[\U00010000-\U0010ffff]")
_COMMENTS_A_PAGE = 100
_LARGEST_ANSWER = 32 * 2**20


@dataclass(frozen=True)
class Verdict:
    sha: str
    status: dict[str, str | None]
    # None unless the commit is a pull request's newest.
    pull: int | None
    # The comment's first line, which is invisible and by which it is found again.
    mark: str
    comment: str

    @property
    def digest(self) -> str:
        return hashlib.sha256(ascii(self).encode()).hexdigest()


class _User(BaseModel):
    id: int


class _Permissions(BaseModel):
    push: bool


class _Access(BaseModel):
    """What the token's user may do in the repository. The token itself may be allowed less."""

    permissions: _Permissions | None = None


class _Comment(BaseModel):
    id: int
    user: _User | None
    body: str = ""


def verdict(db: Db, project: Project, update: VerdictUpdate, public_url: str) -> Verdict:
    decided, rows = gate.decide(db, project, update.commit, None, ())
    state, reason = _STATES[decided.verdict], decided.reason
    brief = marked_if_simulated(project, summary.brief(decided.rows, decided, rows.failures))
    if update.fault and decided.verdict == "pending":
        state, reason, brief = "error", marked_if_simulated(project, update.fault), ""
    ends = {"base": decided.merge_base, "head": decided.head}
    query = urlencode({end: sha for end, sha in ends.items() if sha})
    link = project_link(public_url, project.name, f"/compare?{query}") if rows else None
    name = quote(project.name, safe="")
    status = {
        "state": state,
        "context": f"opwatch/{name}"[:255],
        "description": _description(reason, brief),
        "target_url": link,
    }
    shown = rows.part(db) if len(rows) <= MOST_NOTABLE_ROWS else decided.rows
    report = Report.of_gate(decided.model_copy(update={"reason": reason, "rows": shown}))
    mark = f"<!-- opwatch: {name} -->\n"
    comment = mark + markdown.render(report, link)
    return Verdict(decided.head, status, _pull(db, project, update), mark, comment)


def _description(reason: str, brief: str) -> str:
    """A reason that is too long gives way to the brief one, whose counts cannot be cut off."""
    is_too_long = len(printable(reason)) > _LONGEST_DESCRIPTION
    text = _FOUR_BYTES.sub("\ufffd", printable(brief if brief and is_too_long else reason))
    return clipped(text, _LONGEST_DESCRIPTION)


def _pull(db: Db, project: Project, update: VerdictUpdate) -> int | None:
    """A late result for an earlier push must not replace the newest one's verdict."""
    if not (commit := history.find_commit(db, project, update.commit, "commit")):
        return None
    branches = {update.branch} if update.branch else _branches_of(db, commit)
    for pull in filter(None, map(_PULL.fullmatch, sorted(branches))):
        if not is_superseded(db, project, commit, pull[0]):
            return int(pull[1])
    return None


def is_superseded(db: Db, project: Project, commit_id: int, branch: str) -> bool:
    """Whether the branch is a pull request's, and has had a later push."""
    if not _PULL.fullmatch(branch):
        return False
    return history.find_commit(db, project, branch, "branch") not in (commit_id, None)


def _branches_of(db: Db, commit_id: int) -> set[str]:
    return {run.branch for run in runs.at_commits(db, [commit_id])}


@dataclass(frozen=True)
class Repository:
    client: httpx.AsyncClient
    destination: StoredDestination

    async def publish(self, verdict: Verdict) -> None:
        """Safe to repeat: only the newest status is shown, and the comment is sought first."""
        try:
            if verdict.pull:
                await self._comment(verdict)
        except Undelivered as error:
            # A locked pull request takes no comment, but its merge still waits for the status.
            if error.retry_after is None:
                await self._status(verdict)
            raise
        await self._status(verdict)

    async def check(self) -> None:
        """That the token is live and may write statuses and comments. It changes nothing."""
        await self._own_user()
        permissions = (await self._get(self.destination.url, _Access)).permissions
        # An API that reports no permissions is not GitHub's own, and might accept a probe.
        if permissions is None:
            return
        if not permissions.push:
            raise Undelivered("the token's user has no write access to the repository", None)
        await self._probe("commit statuses", f"statuses/{_NO_COMMIT}")
        await self._probe("pull requests", "pulls")

    async def _probe(self, permission: str, path: str) -> None:
        """An empty request creates nothing. It is found invalid only if the token may make it."""
        try:
            await self._call("POST", f"{self.destination.url}/{path}", {})
        except Undelivered as error:
            if error.retry_after is not None:
                raise
            if error.status != httpx.codes.UNPROCESSABLE_ENTITY:
                raise Undelivered(f"the token may not write {permission}: {error}", None) from None

    async def _status(self, verdict: Verdict) -> None:
        if _WHOLE_HASH.fullmatch(verdict.sha):
            await self._call(
                "POST", f"{self.destination.url}/statuses/{verdict.sha}", verdict.status
            )

    async def _comment(self, verdict: Verdict) -> None:
        issues, body = f"{self.destination.url}/issues", {"body": verdict.comment}
        earlier = await self._own_comment(f"{issues}/{verdict.pull}/comments", verdict.mark)
        if earlier is None:
            await self._call("POST", f"{issues}/{verdict.pull}/comments", body)
        elif earlier.body.strip() != verdict.comment.strip():
            await self._call("PATCH", f"{issues}/comments/{earlier.id}", body)

    async def _own_comment(self, url: str, mark: str) -> _Comment | None:
        # Anyone can write the mark, and could later edit a verdict that was put in their comment.
        user, page = await self._own_user(), 0
        while True:
            page += 1
            comments = await self._get(
                f"{url}?per_page={_COMMENTS_A_PAGE}&page={page}", list[_Comment]
            )
            for comment in comments:
                if comment.user == user and comment.body.startswith(mark.strip()):
                    return comment
            if len(comments) < _COMMENTS_A_PAGE:
                return None

    async def _own_user(self) -> _User:
        api = self.destination.url.rsplit("/", 3)[0]
        return await self._get(f"{api}/user", _User)

    async def _get(self, url: str, shape: type[Shape]) -> Shape:
        try:
            return TypeAdapter(shape).validate_json(await self._call("GET", url))
        except ValidationError:
            raise Undelivered("the answer is not GitHub's: check the API's address", None) from None

    async def _call(self, method: str, url: str, body: Any = None) -> bytes:
        headers = {
            "Authorization": f"Bearer {self.destination.secret}",
            "Accept": "application/vnd.github+json",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        return await call(
            self.client, method, url, most=_LARGEST_ANSWER, json=body, headers=headers
        )
