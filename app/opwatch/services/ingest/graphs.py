"""Storing a commit graph that was sent."""

from opwatch.services.access import projects
from opwatch.services.history import commits
from opwatch.services.ingest import validation
from opwatch.settings import Settings
from opwatch.store.database import Db
from opwatch_agent.wire import CommitGraph
from opwatch_agent.wire.answers import GraphReceipt


def store(db: Db, name: str, graph: CommitGraph, limits: Settings) -> GraphReceipt:
    validation.check_name(name, limits, "project")
    for index, commit in enumerate(graph.commits):
        validation.check_commit(commit, limits, f"commits.{index}")
    for label in (*graph.branches, *graph.branches.values()):
        validation.check_name(label, limits, "branches")
    commits.record_graph(db, projects.revise_or_create(db, name), graph)
    return GraphReceipt(commits=len(graph.commits), branches=len(graph.branches))
