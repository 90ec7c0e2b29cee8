"""The tables of the lab: agents, requests, jobs and explanations.

They name commits by hash and devices by name, as agents do, and before any run has created them.
"""

import sqlalchemy as sa

from opwatch.store.dialect import UtcTime
from opwatch.store.tables import column, identity, metadata, owner

agents = sa.Table(
    "agents",
    metadata,
    owner("project_id", "projects", primary_key=True),
    column("id", sa.Text, primary_key=True),
    column("announcement", sa.JSON),
    column("last_contact_at", UtcTime),
)

requests = sa.Table(
    "requests",
    metadata,
    identity(),
    owner("project_id", "projects"),
    column("sha", sa.Text),
    column("branch", sa.Text, nullable=True),
    column("devices", sa.JSON),
    column("approved", sa.Boolean),
    column("created_by", sa.Text),
    column("created_at", UtcTime),
    column("finished_at", UtcTime, nullable=True),
    sa.Index(None, "project_id", "finished_at"),
    sqlite_autoincrement=True,
)

jobs = sa.Table(
    "jobs",
    metadata,
    identity(),
    owner("project_id", "projects"),
    column("kind", sa.Text),
    column("state", sa.Text),
    # Only an agent that offers these three, and watches this branch, may take it.
    column("device", sa.Text),
    column("bench", sa.Text),
    column("variant", sa.Text),
    column("watched", sa.Text),
    owner("incident_id", "incidents", nullable=True, index=True),
    owner("request_id", "requests", nullable=True, index=True),
    # What a confirmation or a bisection looks into.
    column("inquiry", sa.JSON(none_as_null=True), nullable=True),
    # The steps that have been measured, and what the present one is to measure.
    column("steps", sa.JSON),
    column("commits", sa.JSON),
    column("rounds", sa.Integer),
    column("agent", sa.Text, nullable=True),
    column("attempts", sa.Integer),
    column("leased_at", UtcTime, nullable=True),
    # A leased job's lease lapses then. A queued one is not given out before then.
    column("held_until", UtcTime),
    column("outcome", sa.Text, nullable=True),
    column("message", sa.Text),
    column("created_by", sa.Text),
    column("created_at", UtcTime),
    column("finished_at", UtcTime, nullable=True),
    sa.Index(None, "project_id", "state"),
    sqlite_autoincrement=True,
)

explanations = sa.Table(
    "explanations",
    metadata,
    identity(),
    owner("project_id", "projects"),
    column("base", sa.Text),
    column("head", sa.Text),
    column("improvement", sa.Boolean, default=False),
    # As for a job: who may take it, and whether `head` may be off the watched branch.
    column("device", sa.Text),
    column("bench", sa.Text),
    column("variant", sa.Text),
    column("watched", sa.Text),
    column("approved", sa.Boolean, default=False),
    # The case that changed most clearly, and by how much.
    column("case_name", sa.Text, nullable=True),
    column("slowdown", sa.Double, nullable=True),
    column("agent", sa.Text, nullable=True),
    column("attempts", sa.Integer, default=0),
    column("document", sa.JSON(none_as_null=True), nullable=True),
    # Its leading clues, so that lists and messages need not read the document.
    column("sentences", sa.JSON(none_as_null=True), nullable=True),
    column("message", sa.Text, default=""),
    column("announced", sa.Boolean, default=False),
    column("created_at", UtcTime),
    column("finished_at", UtcTime, nullable=True),
    sa.Index(None, "project_id", "head"),
    sa.Index(None, "project_id", "finished_at"),
    sqlite_autoincrement=True,
)
