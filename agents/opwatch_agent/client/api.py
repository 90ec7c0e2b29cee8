"""The REST API as typed methods, for the agent's commands, scripts and notebooks."""

import gzip
import json
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic import BaseModel

from opwatch_agent.client.http import Connection, Model, project_path
from opwatch_agent.wire import Commit, CommitGraph, Run
from opwatch_agent.wire.answers import (
    Cause,
    DevicePair,
    Difference,
    DifferencePage,
    Gate,
    GraphReceipt,
    Health,
    ImportReceipt,
    Incident,
    IncidentKind,
    Page,
    Point,
    Receipt,
    Series,
    State,
)
from opwatch_agent.wire.jobs import RequestStatus
from opwatch_agent.wire.overview import Cell, Curve, Noise, ReleaseReport, Score
from opwatch_agent.wire.policy import Policy, PolicyReceipt
from opwatch_agent.wire.triage import Mute, TriageReceipt, UndoReceipt

_AnyPage = TypeVar("_AnyPage", bound=Page[Any])

_PAGE_SIZE = 1000
_COMMITS_PER_REQUEST = 10_000


class _Named(BaseModel):
    name: str


def _given(**fields: Any) -> dict[str, Any]:
    """An older server refuses a field that it lacks, so only those in use are sent."""
    return {name: value for name, value in fields.items() if value is not None}


class Client(Connection):
    """An opwatch server. Lists are read to their end, and transient faults are retried."""

    def health(self) -> Health:
        return self.call("GET", "/healthz", Health, prefix="")

    def projects(self) -> list[str]:
        return [project.name for project in self._items("/projects", Page[_Named], {})]

    def post_run(self, run: Run | Mapping[str, Any]) -> Receipt:
        """Store a run. One without an id gets a new one, so each call counts as a measurement."""
        return self.post_run_json(encode(with_id(Run.model_validate(run))))

    def post_run_json(self, document: bytes) -> Receipt:
        return self._post("/runs", document, Receipt)

    def post_file(
        self,
        project: str,
        content: bytes,
        *,
        name: str = "results",
        run: Mapping[str, Any] | None = None,
        **options: str | None,
    ) -> ImportReceipt:
        """Store another tool's result file.

        The options are the route's, such as `commit`, `device` and `id`, and win over the file.
        `run` is a run document without results, which fills in what the file does not say.
        """
        return self.call(
            "POST",
            project_path(project, "imports"),
            ImportReceipt,
            params=options,
            files={"file": (name, content, "application/octet-stream")},
            data={"run": json.dumps(run)} if run else None,
        )

    def post_commits(
        self, project: str, commits: Sequence[Commit], branches: Mapping[str, str] | None = None
    ) -> None:
        """Send commits, listed children first as git does, and then move the branches' heads."""
        path = project_path(project, "commits")
        oldest_first = list(reversed(commits))
        starts = range(0, max(len(commits), 1), _COMMITS_PER_REQUEST)
        for start in starts:
            graph = CommitGraph(
                commits=oldest_first[start : start + _COMMITS_PER_REQUEST],
                branches=dict(branches or {}) if start == starts[-1] else {},
            )
            self._post(path, encode(graph), GraphReceipt)

    def post_tags(self, project: str, tags: Mapping[str, str]) -> None:
        """Add tags, or move them. Each name is given with its commit."""
        if tags:
            graph = CommitGraph(tags=dict(tags))
            self._post(project_path(project, "commits"), encode(graph), GraphReceipt)

    def run(self, run_id: str, project: str | None = None) -> Run:
        """A run. Where several projects use its id, `project` says whose."""
        path = f"/runs/{quote(run_id, safe='')}"
        return self.call("GET", path, Run, params={"project": project})

    def series(self, project: str, **filters: str) -> list[Series]:
        """`device`, `backend`, `variant`, `suite` and `name` match exactly, and `q` searches."""
        return self._items(project_path(project, "series"), Page[Series], filters)

    def points(self, project: str, series: Series | int, branch: str | None = None) -> list[Point]:
        """A series' whole history on a branch, oldest first."""
        number = series.id if isinstance(series, Series) else series
        path = project_path(project, f"series/{number}/points")
        pages = list(self._pages(path, Page[Point], {"branch": branch}))
        return [point for page in reversed(pages) for point in page.items]

    def compare(self, project: str, base: str, head: str) -> list[Difference]:
        return self.comparison(project, base, head).items

    def comparison(self, project: str, base: str, head: str) -> DifferencePage:
        """The rows of `compare` as one page, with its first sentence and each device's mean."""
        query = {"base": base, "head": head}
        pages = list(self._pages(project_path(project, "compare"), DifferencePage, query))
        rows = [row for page in pages for row in page.items]
        return pages[-1].model_copy(update={"items": rows})

    def compare_devices(
        self, project: str, a: str, b: str, commit: str | None = None
    ) -> list[DevicePair]:
        query = {"a": a, "b": b, "commit": commit}
        return self._items(project_path(project, "compare-devices"), Page[DevicePair], query)

    def report(self, project: str, base: str, head: str) -> ReleaseReport:
        query = {"base": base, "head": head}
        return self.call("GET", project_path(project, "report"), ReleaseReport, params=query)

    def release_notes(self, project: str, base: str, head: str) -> str:
        """The report as Markdown."""
        query = {"base": base, "head": head, "format": "markdown"}
        return self.send("GET", project_path(project, "report"), params=query).text

    def scores(
        self, project: str, device: str | None = None, suite: str | None = None
    ) -> list[Score]:
        """Each device's score at the default branch's commits, oldest first."""
        query = {"device": device, "suite": suite}
        return self._items(project_path(project, "scores"), Page[Score], query)

    def matrix(
        self,
        project: str,
        commit: str | None = None,
        suite: str | None = None,
        baseline: str | None = None,
        **filters: str,
    ) -> list[Cell]:
        """`baseline` is such as "backend:torch". The filters are `device`, `backend` and `q`."""
        query = {"commit": commit, "suite": suite, "baseline": baseline, **filters}
        return self._items(project_path(project, "matrix"), Page[Cell], query)

    def curves(
        self,
        project: str,
        name: str,
        x: str,
        suite: str | None = None,
        commit: str | Iterable[str] = (),
        **filters: str,
    ) -> list[Curve]:
        """`commit` may be several. The filters are `device`, `backend` and `metric`."""
        commits = [commit] if isinstance(commit, str) else list(commit)
        query = {"name": name, "x": x, "suite": suite, "commit": commits, **filters}
        return self._items(project_path(project, "curves"), Page[Curve], query)

    def noise(
        self, project: str, device: str | None = None, suite: str | None = None
    ) -> list[Noise]:
        """The smallest slowdown that the gate would catch in each series, the largest first."""
        query = {"device": device, "suite": suite}
        return self._items(project_path(project, "noise"), Page[Noise], query)

    def gate(
        self,
        project: str,
        head: str,
        base: str | None = None,
        require: Iterable[str] = (),
        *,
        notable: bool = False,
    ) -> Gate:
        """With `notable`, the rows are the worst that fail, are in doubt or lost, or improved."""
        devices = [require] if isinstance(require, str) else list(require)
        query = {
            "head": head,
            "base": base,
            "require": devices,
            "rows": "notable" if notable else None,
        }
        return self.call("GET", project_path(project, "gate"), Gate, params=query)

    def policy(self, project: str) -> Policy:
        return self.call("GET", project_path(project, "policy"), Policy)

    def set_policy(self, project: str, policy: Policy | Mapping[str, Any]) -> PolicyReceipt:
        """Replace the whole policy. It needs an admin's token."""
        body = Policy.model_validate(policy).model_dump(mode="json", exclude_defaults=True)
        return self.call("PUT", project_path(project, "policy"), PolicyReceipt, json=body)

    def accept(self, project: str, commit: str, series: str = "*", note: str = "") -> None:
        """Let a commit pass the gate although the series that match a glob are slower."""
        body = {"commit": commit, "series": series, "note": note}
        self.send("POST", project_path(project, "acceptances"), json=body)

    def request(
        self, project: str, commit: str, branch: str | None = None, devices: Sequence[str] = ()
    ) -> RequestStatus:
        """Ask the lab to measure a commit and its merge base. No devices means all."""
        body = {"commit": commit, "branch": branch, "devices": list(devices)}
        return self.call("POST", project_path(project, "requests"), RequestStatus, json=body)

    def request_status(self, project: str, number: int) -> RequestStatus:
        return self.call("GET", project_path(project, f"requests/{number}"), RequestStatus)

    def incidents(
        self,
        project: str,
        state: State | None = None,
        kind: IncidentKind | None = None,
        *,
        changes: int | None = None,
        needs_attention: bool | None = None,
        assignee: str | None = None,
        q: str | None = None,
    ) -> list[Incident]:
        """With `changes`, an incident lists only that many, the largest. `q` searches."""
        query: dict[str, Any] = {"state": state, "kind": kind, "changes": changes}
        query |= {"needs_attention": needs_attention, "assignee": assignee, "q": q}
        return self._items(project_path(project, "incidents"), Page[Incident], query)

    def incident(self, project: str, number: int, *, changes: int | None = None) -> Incident:
        path = project_path(project, f"incidents/{number}")
        return self.call("GET", path, Incident, params={"changes": changes})

    def triage(
        self,
        project: str,
        number: int,
        *,
        state: State | None = None,
        cause: Cause | None = None,
        note: str | None = None,
        link: str | None = None,
        assignee: str | None = None,
    ) -> Incident:
        body = _given(state=state, cause=cause, note=note, link=link, assignee=assignee)
        return self.call("PATCH", project_path(project, f"incidents/{number}"), Incident, json=body)

    def triage_many(
        self,
        project: str,
        numbers: Iterable[int],
        *,
        state: State | None = None,
        cause: Cause | None = None,
        note: str | None = None,
        link: str | None = None,
        assignee: str | None = None,
    ) -> TriageReceipt:
        """Change all of these incidents or none. The receipt's `undo` is for `undo_triage`."""
        body = _given(state=state, cause=cause, note=note, link=link, assignee=assignee)
        path = project_path(project, "incidents")
        return self.call("PATCH", path, TriageReceipt, json=body | {"ids": list(numbers)})

    def undo_triage(self, project: str, undo: int) -> UndoReceipt:
        return self.call("POST", project_path(project, f"incidents/undo/{undo}"), UndoReceipt)

    def mute(
        self,
        project: str,
        number: int,
        reason: str,
        *,
        until: datetime | None = None,
        cases: Sequence[int] | None = None,
    ) -> list[Mute]:
        """Mute an incident's cases, or some of them. Without `until` it is for good."""
        body = _given(reason=reason, until=until and until.astimezone().isoformat(), cases=cases)
        path = project_path(project, f"incidents/{number}/mutes")
        return self.call("POST", path, Page[Mute], json=body).items

    def mutes(self, project: str) -> list[Mute]:
        return self._items(project_path(project, "mutes"), Page[Mute], {})

    def unmute(self, project: str, mute_id: str) -> Mute:
        return self.call("DELETE", project_path(project, f"mutes/{quote(mute_id, safe='')}"), Mute)

    def _post(self, path: str, document: bytes, answer: type[Model]) -> Model:
        headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
        return self.call("POST", path, answer, content=gzip.compress(document, 1), headers=headers)

    def _items(self, path: str, shape: type[Page[Model]], query: Mapping[str, Any]) -> list[Model]:
        return [item for page in self._pages(path, shape, query) for item in page.items]

    def _pages(
        self, path: str, shape: type[_AnyPage], query: Mapping[str, Any]
    ) -> Iterator[_AnyPage]:
        cursor = None
        while True:
            params = {**query, "limit": _PAGE_SIZE, "cursor": cursor}
            page = self.call("GET", path, shape, params=params)
            yield page
            if not (cursor := page.next):
                return


def with_id(run: Run) -> Run:
    return run if run.id else run.model_copy(update={"id": str(uuid.uuid4())})


def encode(document: BaseModel) -> bytes:
    # Defaults are left out, so that an older server meets a newer field only where it is used.
    return document.model_dump_json(exclude_defaults=True).encode()
