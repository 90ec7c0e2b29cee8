"""The tables that the worker derives from the facts, and the triage that people add to them.

Their commit ids have no foreign keys: analysis passes over a commit that has left the history.
"""

import sqlalchemy as sa

from opwatch.store.dialect import UtcTime
from opwatch.store.tables import column, identity, metadata, owner


class _Ids(sa.TypeDecorator[tuple[int, ...]]):
    """A few ids as text, which unlike JSON both databases can group by."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: tuple[int, ...] | None, dialect: sa.Dialect) -> str:
        return " ".join(map(str, value or ()))

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> tuple[int, ...]:
        return tuple(map(int, (value or "").split()))


# How far each project has been analysed.
analyses = sa.Table(
    "analyses",
    metadata,
    owner("project_id", "projects", primary_key=True, autoincrement=False),
    column("revision", sa.BigInteger, default=0),
    column("through_run_id", sa.Integer, default=0),
    # The default branch's measured commits, in the order in which they were last analysed.
    column("line", sa.LargeBinary, nullable=True),
    # Set while changes may be newer than the incidents that group them.
    column("ungrouped", sa.Boolean, default=False),
    # Set by an upgrade until the next pass ends: the newest run that the old release had analysed.
    column("upgraded_at_run_id", sa.Integer, nullable=True),
    # The fields of the `backlog.Round` that is under way.
    column("round", sa.JSON(none_as_null=True), nullable=True),
    # Who keeps workers off it, such as a restore, and until when, in seconds since 1970 on the
    # database's clock. Once that is past, it is when the project last had its turn.
    column("claim", sa.Text, nullable=True),
    column("claimed_until", sa.Double, default=0),
)

# Each gives one worker the backlog's entries in a range of series.
leases = sa.Table(
    "leases",
    metadata,
    column("holder", sa.Text, primary_key=True),
    owner("project_id", "projects", index=True),
    column("first_series_id", sa.Integer),
    column("last_series_id", sa.Integer),
    column("until", sa.Double),
)

# For each series its newest results, packed, and the costly answers of its last analysis.
cached_results, cached_memos = (
    sa.Table(
        name,
        metadata,
        owner("series_id", "series", primary_key=True, autoincrement=False),
        column("content", sa.LargeBinary),
    )
    for name in ("cached_results", "cached_memos")
)

backlog = sa.Table(
    "backlog",
    metadata,
    owner("series_id", "series", primary_key=True, autoincrement=False),
    owner("project_id", "projects", index=True),
    # The oldest run that analysis has yet to see. 0 asks for the whole series.
    column("since_run_id", sa.Integer),
    column("revision", sa.BigInteger),
)

# Where each series stands on the default branch, so that overviews read no results.
trends = sa.Table(
    "trends",
    metadata,
    owner("series_id", "series", primary_key=True, autoincrement=False),
    owner("project_id", "projects"),
    column("first_commit_id", sa.Integer),
    column("last_commit_id", sa.Integer),
    column("status", sa.Text),
    column("value", sa.Double, nullable=True),
    # The level after its recent changes over the level before them.
    column("ratio", sa.Double, nullable=True),
    column("severity", sa.Double),
    # The commits of its newest points that were not skipped, and the level that those have.
    column("tried_ids", _Ids, server_default=""),
    column("epoch", sa.Text, server_default=""),
    column("level", sa.Double, nullable=True),
    # False once its device is retired, or has gone on without it.
    column("measured", sa.Boolean, server_default=sa.true()),
    sa.Index(None, "project_id", "severity"),
)

excursions = sa.Table(
    "excursions",
    metadata,
    owner("series_id", "series", primary_key=True),
    column("commit_id", sa.Integer, primary_key=True, index=True),
    sqlite_with_rowid=False,
)

incidents = sa.Table(
    "incidents",
    metadata,
    identity(),
    owner("project_id", "projects"),
    # The id that users see, counted per project.
    column("number", sa.Integer),
    column("kind", sa.Text),
    # What is shown: the triaged cause and state where people's word stands, else the derived one.
    column("cause", sa.Text),
    column("state", sa.Text),
    column("triaged_cause", sa.Text, nullable=True),
    column("triaged_state", sa.Text, default="open"),
    # The newest measured commit when its state was last set. Null if what was seen is not recorded.
    column("triaged_head_id", sa.Integer, nullable=True),
    # Someone opened it although it had recovered.
    column("held_open", sa.Boolean, server_default=sa.false()),
    # The results have overruled a dismissal or a recovery of it.
    column("reopened", sa.Boolean, server_default=sa.false()),
    # Null until its changes have been analysed.
    column("standing", sa.Text, nullable=True),
    column("needs_attention", sa.Boolean, server_default=sa.false()),
    column("confirmed", sa.Boolean),
    # Its changes are drifts, so its range holds no suspects.
    column("gradual", sa.Boolean, server_default=sa.false()),
    column("last_good_id", sa.Integer, nullable=True),
    column("first_bad_id", sa.Integer, index=True),
    # A narrower range that a job has proved. It holds while the changes' range overlaps it.
    column("pinned_last_good_id", sa.Integer, nullable=True),
    column("pinned_first_bad_id", sa.Integer, nullable=True),
    column("recovered_in_id", sa.Integer, nullable=True),
    column("severity", sa.Double),
    column("device_ids", sa.JSON),
    # It was found in imported history, so nobody is told of it.
    column("imported", sa.Boolean),
    # It had triage or a job, so it stays listed even if its changes vanish.
    column("kept", sa.Boolean, default=False),
    column("listed", sa.Boolean),
    column("merged_into", sa.Integer, nullable=True),
    # Null until a person or the policy has set it. Empty if a person has removed it.
    column("assignee", sa.Text, nullable=True),
    column("opened_at", UtcTime),
    sa.UniqueConstraint("project_id", "number"),
    sa.Index(None, "project_id", "listed", "state"),
)

incident_events = sa.Table(
    "incident_events",
    metadata,
    identity(),
    owner("incident_id", "incidents", index=True),
    column("at", UtcTime),
    column("actor", sa.Text),
    column("state", sa.Text, nullable=True),
    column("cause", sa.Text, nullable=True),
    column("note", sa.Text, nullable=True),
    column("link", sa.Text, nullable=True),
    column("assignee", sa.Text, nullable=True),
    column("mute", sa.Text, nullable=True),
)

# What would take back each recent step of triage.
undos = sa.Table(
    "undos",
    metadata,
    identity(),
    owner("project_id", "projects"),
    column("actor", sa.Text),
    column("summary", sa.Text),
    column("steps", sa.JSON),
    column("created_at", UtcTime),
    sqlite_autoincrement=True,
)

# The changes that an incident had, as they were, when its state was last set.
seen_changes = sa.Table(
    "seen_changes",
    metadata,
    identity(),
    owner("incident_id", "incidents", index=True),
    owner("series_id", "series", index=True),
    column("outcome", sa.Text),
    column("last_good_id", sa.Integer, nullable=True),
    column("first_bad_id", sa.Integer),
    column("before", sa.Double, nullable=True),
    column("after", sa.Double, nullable=True),
)

changes = sa.Table(
    "changes",
    metadata,
    identity(),
    owner("project_id", "projects", index=True),
    owner("series_id", "series", index=True),
    column("kind", sa.Text),
    # The most likely first commit of the new level, and the range that could hold the cause.
    column("commit_id", sa.Integer),
    column("last_good_id", sa.Integer, nullable=True),
    column("first_bad_id", sa.Integer, index=True),
    column("epoch", sa.Text),
    column("epoch_before", sa.Text),
    column("confirmed", sa.Boolean),
    column("before", sa.Double, nullable=True),
    column("after", sa.Double, nullable=True),
    column("noise", sa.Double, nullable=True),
    column("same_build", sa.Boolean, nullable=True),
    # A drift, whose range is how long it took.
    column("gradual", sa.Boolean, server_default=sa.false()),
    # The kind of incident that it belongs in. Null if it only undoes or repeats another change.
    column("outcome", sa.Text, nullable=True),
    column("remaining", sa.Double),
    # The size of what remains, as a share of the level before it.
    column("severity", sa.Double, server_default="0"),
    column("recovered_in_id", sa.Integer, nullable=True),
    # Null if the runs on either side carry no control.
    column("control_moved", sa.Boolean, nullable=True),
    column("incident_id", sa.Integer, nullable=True, index=True),
)
