"""A project's policy. Only an admin sets it, so a pull request cannot loosen its own gate."""

from fastapi import APIRouter

from opwatch.api.bodies import Body, parse, takes
from opwatch.api.dependencies import Admin, Config, ProjectName, ReadableProject, Store
from opwatch.services.access import projects
from opwatch.services.ingest import validation
from opwatch.services.policy import editing, rules
from opwatch_agent.wire.policy import Policy, PolicyReceipt

router = APIRouter(prefix="/projects/{project}/policy", tags=["comparisons"])


@router.get("")
def read_policy(project: ReadableProject) -> Policy:
    return rules.of(project).policy


@router.put("", openapi_extra=takes(Policy))
def set_policy(
    project: ProjectName, _: Admin, body: Body, settings: Config, database: Store
) -> PolicyReceipt:
    """Replace the whole policy. An empty object removes it."""
    policy = parse(Policy, body)
    validation.check_name(project, settings, "project")
    with database.write() as db:
        return editing.replace(db, projects.revise_or_create(db, project), policy)
