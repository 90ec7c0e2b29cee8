"""Add what stands at the head and what dismissals cover, and have every series analysed again."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _add_seen_changes()
    _add_columns()
    # This holds until the worker has read each series' level at the head.
    op.execute(
        """
        UPDATE incidents SET standing = CASE
            WHEN NOT EXISTS (SELECT 1 FROM changes WHERE incident_id = incidents.id) THEN 'vanished'
            WHEN recovered_in_id IS NOT NULL THEN 'undone'
            ELSE 'stands'
        END
        """
    )
    op.execute(
        """
        UPDATE incidents SET needs_attention = listed AND standing = 'stands'
            AND kind != 'improvement' AND state IN ('open', 'acknowledged')
        """
    )
    op.execute("UPDATE trends SET level = value")
    op.execute("UPDATE analyses SET upgraded_at_run_id = through_run_id")
    op.execute("UPDATE projects SET revision = revision + 1")
    op.execute("DELETE FROM backlog")
    op.execute(
        """
        INSERT INTO backlog (series_id, project_id, since_run_id, revision)
        SELECT series.id, projects.id, 0, projects.revision
        FROM series JOIN projects ON projects.id = series.project_id
        """
    )


def _add_seen_changes() -> None:
    op.create_table(
        "seen_changes",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("incident_id", sa.Integer(), nullable=False),
        sa.Column("series_id", sa.Integer(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("last_good_id", sa.Integer(), nullable=True),
        sa.Column("first_bad_id", sa.Integer(), nullable=False),
        sa.Column("before", sa.Double(), nullable=True),
        sa.Column("after", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["incident_id"],
            ["incidents.id"],
            name=op.f("fk_seen_changes_incident_id"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["series_id"], ["series.id"], name=op.f("fk_seen_changes_series_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_seen_changes")),
    )
    for column in ("incident_id", "series_id"):
        op.create_index(op.f(f"ix_seen_changes_{column}"), "seen_changes", [column])


def _add_columns() -> None:
    op.add_column("analyses", sa.Column("upgraded_at_run_id", sa.Integer()))
    op.add_column("changes", sa.Column("severity", sa.Double(), server_default="0", nullable=False))
    op.add_column("incidents", sa.Column("triaged_head_id", sa.Integer()))
    op.add_column("incidents", sa.Column("standing", sa.Text()))
    for name in ("held_open", "reopened", "needs_attention"):
        op.add_column(
            "incidents", sa.Column(name, sa.Boolean(), server_default=sa.false(), nullable=False)
        )
    for name in ("tried_ids", "epoch"):
        op.add_column("trends", sa.Column(name, sa.Text(), server_default="", nullable=False))
    op.add_column("trends", sa.Column("level", sa.Double()))
    op.add_column(
        "trends", sa.Column("measured", sa.Boolean(), server_default=sa.true(), nullable=False)
    )
