"""Why an incident's commit is slower or faster: reading it, asking for it, and storing it."""

from fastapi import APIRouter

from opwatch.api.bodies import Body, parse, takes
from opwatch.api.dependencies import Id, ProjectName, ReadableProject, Snapshot, Store, Writer
from opwatch.services import jobs
from opwatch.services.access import projects
from opwatch.services.incidents import explanations, triage
from opwatch.services.incidents.explanations import ExplanationStatus
from opwatch_agent.wire.explanation import Explanation
from opwatch_agent.wire.jobs import ExplanationReport

router = APIRouter(prefix="/projects/{project}", tags=["explanations"])


@router.get("/incidents/{incident_id}/explanation")
def read_explanation(project: ReadableProject, incident_id: Id, db: Snapshot) -> Explanation:
    """What differs between the builds at the two ends of the incident's range."""
    return explanations.document(db, project, triage.get(db, project, incident_id))


@router.post("/incidents/{incident_id}/explanation", status_code=202)
def ask_for_explanation(
    project: ProjectName, incident_id: Id, _: Writer, database: Store
) -> ExplanationStatus | None:
    """Ask the lab to explain a regression or an improvement, unless that is under way."""
    with database.write() as db:
        locked = projects.lock(db, project)
        incident = triage.get(db, locked, incident_id)
        jobs.ask_for_explanation(db, locked, incident)
        return explanations.status(db, locked, incident)


@router.put(
    "/explanations/{explanation_id}", status_code=204, openapi_extra=takes(ExplanationReport)
)
def report_explanation(
    project: ProjectName, explanation_id: Id, _: Writer, body: Body, database: Store
) -> None:
    """For agents: give the explanation that a lease asked for, or say why there is none."""
    report = parse(ExplanationReport, body)
    with database.write() as db:
        jobs.accept_explanation(db, projects.lock(db, project), explanation_id, report)
