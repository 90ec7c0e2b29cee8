"""Storing a commit graph that was sent."""

from opwatch.services import history
from opwatch.services.access import projects
from opwatch.services.history import commits
from opwatch.services.ingest import validation
from opwatch.settings import Settings
from opwatch.store import projects as project_store
from opwatch.store.database import Db
from opwatch_agent.wire import CommitGraph
from opwatch_agent.wire.answers import GraphReceipt


def name_default_branch(db: Db, name: str, branch: str) -> None:
    """Take a repository's word for its default branch, if no run or setting has named one."""
    project = projects.revise(db, name)
    known = history.of(db, project)
    if project.settings.default_branch or known.default_branch in (branch, *known.branches):
        return
    settings = project.settings.model_copy(update={"default_branch": branch})
    project_store.save_settings(db, project.id, settings)


def store(db: Db, name: str, graph: CommitGraph, limits: Settings) -> GraphReceipt:
    validation.check_name(name, limits, "project")
    for index, commit in enumerate(graph.commits):
        validation.check_commit(commit, limits, f"commits.{index}")
    for field, named in (("branches", graph.branches), ("tags", graph.tags)):
        for label in (*named, *named.values()):
            validation.check_name(label, limits, field)
    commits.record_graph(db, projects.revise_or_create(db, name), graph)
    return GraphReceipt(commits=len(graph.commits), branches=len(graph.branches))
