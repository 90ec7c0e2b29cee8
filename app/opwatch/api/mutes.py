"""The cases that were muted from their incidents."""

from fastapi import APIRouter

from opwatch.api.dependencies import ProjectName, ReadableProject, Store, Writer
from opwatch.api.paging import Cursor, Limit, page_of
from opwatch.services.access import projects
from opwatch.services.incidents import mutes
from opwatch.services.policy import rules
from opwatch_agent.wire.answers import Page
from opwatch_agent.wire.triage import Mute

router = APIRouter(prefix="/projects/{project}/mutes", tags=["incidents"])


@router.get("")
def list_mutes(project: ReadableProject, limit: Limit = 100, cursor: Cursor = None) -> Page[Mute]:
    return page_of(rules.of(project).mutes, limit, cursor)


@router.delete("/{mute_id}")
def end_mute(project: ProjectName, mute_id: str, actor: Writer, database: Store) -> Mute:
    with database.write() as db:
        return mutes.remove(db, projects.revise(db, project), mute_id, actor)
