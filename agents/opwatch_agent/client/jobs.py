"""The job routes: what a watching agent says to the server."""

from collections.abc import Sequence

from opwatch_agent.client.http import Connection, Model, project_path
from opwatch_agent.wire.explanation import Explanation
from opwatch_agent.wire.fields import Document
from opwatch_agent.wire.jobs import (
    Agent,
    Announcement,
    Claim,
    ExplanationReport,
    ExplanationTask,
    Job,
    JobKind,
    Lease,
    LeaseRequest,
    Report,
    StepOutcome,
)


class JobsClient:
    """One agent's calls. Each is safe to repeat. A job that is no longer its own gives a 409."""

    def __init__(self, server: Connection, project: str, agent: str) -> None:
        self._server = server
        self._project = project
        self._agent = agent

    def announce(self, announcement: Announcement) -> None:
        self._send("PUT", f"agents/{self._agent}", announcement, Agent)

    def lease(self, kinds: Sequence[JobKind]) -> Lease:
        return self._send("POST", "leases", LeaseRequest(agent=self._agent, kinds=kinds), Lease)

    def heartbeat(self, job: Job) -> None:
        self._send("POST", f"jobs/{job.id}/heartbeat", Claim(agent=self._agent, step=job.step), Job)

    def report(self, job: Job, outcome: StepOutcome, message: str = "") -> None:
        report = Report(agent=self._agent, step=job.step, outcome=outcome, message=message[:1000])
        self._send("POST", f"jobs/{job.id}/report", report, Job)

    def report_explanation(
        self, task: ExplanationTask, explanation: Explanation | None, message: str
    ) -> None:
        report = ExplanationReport(
            agent=self._agent, explanation=explanation, message=message[:1000]
        )
        address = project_path(self._project, f"explanations/{task.id}")
        self._server.send(
            "PUT", address, json=report.model_dump(mode="json", exclude_defaults=True)
        )

    def _send(self, method: str, path: str, body: Document, answer: type[Model]) -> Model:
        address = project_path(self._project, path)
        # Defaults are left out, so that an older server meets a newer field only where it is used.
        fields = body.model_dump(mode="json", exclude_defaults=True)
        return self._server.call(method, address, answer, json=fields)
