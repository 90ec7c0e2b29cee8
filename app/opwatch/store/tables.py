"""The tables of facts: what users sent and set. Projects share no rows, so they shard freely."""

from typing import Any

import sqlalchemy as sa

from opwatch.store.dialect import UtcTime

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)


def column(
    name: str, kind: Any, *extra: Any, nullable: bool = False, **options: Any
) -> sa.Column[Any]:
    """A column that is NOT NULL unless it says otherwise."""
    return sa.Column(name, kind, *extra, nullable=nullable, **options)


def identity() -> sa.Column[int]:
    return sa.Column("id", sa.Integer, primary_key=True)


def owner(name: str, table: str, **options: Any) -> sa.Column[int]:
    """A reference to the row that this one is deleted with."""
    return column(name, sa.Integer, sa.ForeignKey(f"{table}.id", ondelete="CASCADE"), **options)


projects = sa.Table(
    "projects",
    metadata,
    identity(),
    column("name", sa.Text, unique=True),
    column("settings", sa.JSON),
    # Every write raises it first. That locks the row, so a project's writes happen one at a time
    # and its rows' ids rise in the order in which they became visible.
    column("revision", sa.BigInteger),
    # A random mark, replaced when commits are deleted, which voids every cached history.
    column("generation", sa.Text),
    column("created_at", UtcTime),
    # JSON, kept as text so that the many requests that do not need it do not parse it.
    column("policy", sa.Text, nullable=True),
    # The cases that were muted from their incidents, as JSON. A new policy leaves them alone.
    column("mutes", sa.Text, nullable=True),
    sqlite_autoincrement=True,
)

tokens = sa.Table(
    "tokens",
    metadata,
    identity(),
    column("name", sa.Text),
    column("digest", sa.Text, unique=True),
    column("role", sa.Text),
    # A name, because a token is made before the first write creates its project.
    column("project", sa.Text, nullable=True),
    column("created_at", UtcTime),
    column("revoked_at", UtcTime, nullable=True),
)

# One for each browser in which a person has signed in.
sessions = sa.Table(
    "sessions",
    metadata,
    identity(),
    column("digest", sa.Text, unique=True),
    column("name", sa.Text),
    column("role", sa.Text),
    column("teams", sa.JSON),
    column("created_at", UtcTime),
    column("expires_at", UtcTime),
)

devices = sa.Table(
    "devices",
    metadata,
    identity(),
    owner("project_id", "projects", index=True),
    column("name", sa.Text),
    # Host, kind, vendor, model and arch, as its newest run gave them.
    column("description", sa.JSON),
    column("last_run_at", UtcTime),
    column("last_contact_at", UtcTime),
    column("retired", sa.Boolean, default=False),
    sqlite_autoincrement=True,
)

# A device's present name, and each name that it had before a rename or a merge.
device_names = sa.Table(
    "device_names",
    metadata,
    owner("project_id", "projects", primary_key=True),
    column("name", sa.Text, primary_key=True),
    owner("device_id", "devices", index=True),
)

commits = sa.Table(
    "commits",
    metadata,
    identity(),
    owner("project_id", "projects"),
    column("sha", sa.Text),
    # The first 7 digits of a hash, or the whole of another label: what all its names share.
    column("stem", sa.Text),
    # Commit ids, first parent first. Null if unknown.
    column("parents", sa.JSON(none_as_null=True), nullable=True),
    column("committed_at", UtcTime, nullable=True),
    column("subject", sa.Text, nullable=True),
    column("author", sa.Text, nullable=True),
    # When the server first heard of it. Null for the commits that release 0.1 stored.
    column("received_at", UtcTime, nullable=True),
    # The project's revision when this commit or its runs last changed.
    column("revision", sa.BigInteger),
    sa.UniqueConstraint("project_id", "sha"),
    sa.Index(None, "project_id", "stem"),
    sa.Index(None, "project_id", "revision"),
    sqlite_autoincrement=True,
)

branches = sa.Table(
    "branches",
    metadata,
    identity(),
    owner("project_id", "projects"),
    # The row with an empty name marks when the first run without a branch arrived.
    column("name", sa.Text),
    # The head that was last set, and the newest commit id that was known then.
    column("head_id", sa.Integer, nullable=True),
    column("known_through", sa.Integer, default=0),
    sa.UniqueConstraint("project_id", "name"),
)

tags = sa.Table(
    "tags",
    metadata,
    owner("project_id", "projects", primary_key=True),
    column("name", sa.Text, primary_key=True),
    owner("commit_id", "commits", index=True),
)

epochs = sa.Table(
    "epochs",
    metadata,
    owner("project_id", "projects", primary_key=True),
    column("key", sa.Text, primary_key=True),
    column("environment", sa.JSON),
)

# The epoch that a device's runs go into, by a key of the facts that they state, and with a toolkit
# of their backends and variants. An epoch may have begun before one of those facts was recorded.
device_epochs = sa.Table(
    "device_epochs",
    metadata,
    owner("device_id", "devices", primary_key=True),
    column("facts_key", sa.Text, primary_key=True),
    column("epoch", sa.Text),
)

cases = sa.Table(
    "cases",
    metadata,
    identity(),
    owner("project_id", "projects"),
    column("key", sa.Text),
    column("suite", sa.Text),
    column("name", sa.Text),
    column("params", sa.JSON),
    column("version", sa.Text),
    # Empty for wrong, failed and skipped results that apply to every metric.
    column("metric", sa.Text),
    # Suite, name, params and metric in lower case, for searching.
    column("words", sa.Text),
    # The same words, spelled so that the numbers in them sort by size.
    column("sort_key", sa.Text, server_default=""),
    sa.UniqueConstraint("project_id", "key"),
)

series = sa.Table(
    "series",
    metadata,
    identity(),
    owner("project_id", "projects", index=True),
    owner("case_id", "cases", index=True),
    # The case that it is shown under. For one without a metric that is the case with a metric
    # that is otherwise the same, if any series has it.
    column("shown_case_id", sa.Integer, index=True, server_default="0"),
    owner("device_id", "devices"),
    # Hashes of the case, backend and variant: `key` with the metric, `family` without.
    column("key", sa.Text),
    column("family", sa.Text),
    column("backend", sa.Text),
    column("variant", sa.Text),
    column("unit", sa.Text),
    column("better", sa.Text, nullable=True),
    column("control", sa.Boolean),
    # Set when it was joined to another series, which then takes its results.
    column("joined_to", sa.Integer, nullable=True),
    sa.UniqueConstraint("device_id", "key"),
    sa.Index(None, "device_id", "family"),
    sqlite_autoincrement=True,
)

# What a run's results are, without their numbers. Most runs repeat an earlier run's layout.
layouts = sa.Table(
    "layouts",
    metadata,
    identity(),
    owner("device_id", "devices"),
    column("digest", sa.Text),
    column("series_ids", sa.LargeBinary),
    column("shapes", sa.LargeBinary),
    sa.Index(None, "device_id", "digest"),
)

runs = sa.Table(
    "runs",
    metadata,
    identity(),
    column("public_id", sa.Text),
    column("digest", sa.Text),
    owner("project_id", "projects"),
    owner("device_id", "devices"),
    owner("commit_id", "commits"),
    owner("layout_id", "layouts", index=True),
    # Empty for the default branch, whichever that is.
    column("branch", sa.Text),
    column("epoch", sa.Text),
    column("variants", sa.JSON),
    column("build_hash", sa.Text, nullable=True),
    column("bench", sa.Text, nullable=True),
    column("job", sa.Text, nullable=True),
    column("result_count", sa.Integer),
    column("ok_count", sa.Integer),
    column("has_control", sa.Boolean),
    column("dirty", sa.Boolean),
    column("hidden", sa.Boolean, default=False),
    column("imported", sa.Boolean),
    column("started_at", UtcTime),
    column("received_at", UtcTime),
    sa.UniqueConstraint("public_id", "project_id"),
    sa.Index(None, "commit_id", "device_id"),
    sa.Index(None, "device_id", "id"),
    sa.Index(None, "project_id", "id"),
    sqlite_autoincrement=True,
)

# The rest of each run document, apart so that `runs` stays quick to scan.
run_bodies = sa.Table(
    "run_bodies",
    metadata,
    owner("run_id", "runs", primary_key=True, autoincrement=False),
    column("document", sa.LargeBinary),
    # Null once pruned.
    column("samples", sa.LargeBinary, nullable=True),
)

# The one large table. Its 24 bytes need no padding on PostgreSQL. It has no foreign keys, whose
# checks would cost more than the insert and would need a second index. The run leads the key, so
# that an upload appends to a page or two instead of rewriting one for each series.
results = sa.Table(
    "results",
    metadata,
    column("series_id", sa.Integer),
    column("run_id", sa.Integer),
    column("value", sa.Double, nullable=True),
    # The samples' standard deviation in millionths of the value.
    column("spread", sa.Integer, nullable=True),
    column("sample_count", sa.SmallInteger),
    column("status", sa.SmallInteger),
    sa.PrimaryKeyConstraint("run_id", "series_id"),
    sqlite_with_rowid=False,
)

# A run started a series and dropped a look-alike. Ingest derives it, so no export holds it.
splits = sa.Table(
    "splits",
    metadata,
    owner("series_id", "series", primary_key=True, autoincrement=False),
    owner("dropped_series_id", "series", index=True),
    owner("project_id", "projects", index=True),
    owner("run_id", "runs", index=True),
)

# Slowdowns that the gate lets through for one commit.
acceptances = sa.Table(
    "acceptances",
    metadata,
    identity(),
    owner("commit_id", "commits", index=True),
    column("pattern", sa.Text),
    column("note", sa.Text, nullable=True),
    column("actor", sa.Text),
    column("created_at", UtcTime),
)
