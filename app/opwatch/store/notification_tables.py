"""The tables of notifications: where they go, what has been told, and the outbox."""

import sqlalchemy as sa

from opwatch.store.dialect import UtcTime
from opwatch.store.tables import column, identity, metadata, owner

addresses = sa.Table(
    "addresses",
    metadata,
    identity(),
    owner("project_id", "projects", index=True),
    column("kind", sa.Text),
    # Secret past its host. For GitHub, the repository's address in the API.
    column("url", sa.Text),
    # A webhook's signing key, or GitHub's token.
    column("secret", sa.Text),
    # The incidents that it hears of, or null for all.
    column("filter", sa.JSON(none_as_null=True), nullable=True),
    # The newest run that has been looked at for a pull request.
    column("through_run_id", sa.Integer),
    # The sender that has leased it. One at a time keeps its deliveries in order.
    column("holder", sa.Text, nullable=True),
    # The lease lapses then. Without a holder, nothing is sent before then.
    column("held_until", UtcTime),
    column("created_at", UtcTime),
    sqlite_autoincrement=True,
)

# The events that have been dealt with, whether or not anyone was told.
notices = sa.Table(
    "notices",
    metadata,
    owner("project_id", "projects", primary_key=True),
    column("event", sa.Text, primary_key=True),
    # The id of an incident, a request or an acceptance.
    column("subject", sa.Integer, primary_key=True),
)

# The commits whose verdict was queued for GitHub, so that it can be kept up to date.
posted_verdicts = sa.Table(
    "posted_verdicts",
    metadata,
    owner("address_id", "addresses", primary_key=True),
    column("sha", sa.Text, primary_key=True),
    column("branch", sa.Text, nullable=True),
    # Why the lab could not measure the commit.
    column("fault", sa.Text, nullable=True),
    # The project's revision when it was last checked, and a hash of what else it depended on.
    column("revision", sa.BigInteger),
    column("inputs", sa.Text),
    # A hash of the status and the comment that GitHub last took.
    column("sent", sa.Text, nullable=True),
    # When the commit last had a run, a request or an acceptance.
    column("active_at", UtcTime),
)

deliveries = sa.Table(
    "deliveries",
    metadata,
    identity(),
    owner("address_id", "addresses"),
    # The same in every attempt, so that a receiver can drop a repeat.
    column("public_id", sa.Text),
    column("message", sa.JSON),
    column("state", sa.Text),
    column("attempts", sa.Integer),
    column("error", sa.Text, nullable=True),
    column("created_at", UtcTime),
    sa.Index(None, "address_id", "state"),
    sqlite_autoincrement=True,
)
