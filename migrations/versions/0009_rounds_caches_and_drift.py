"""Add the worker's rounds, leases and caches, and drift."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "leases",
        sa.Column("holder", sa.Text(), nullable=False),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("first_series_id", sa.Integer(), nullable=False),
        sa.Column("last_series_id", sa.Integer(), nullable=False),
        sa.Column("until", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["project_id"], ["projects.id"], name=op.f("fk_leases_project_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("holder", name=op.f("pk_leases")),
    )
    op.create_index(op.f("ix_leases_project_id"), "leases", ["project_id"])
    for cache in ("cached_memos", "cached_results"):
        op.create_table(
            cache,
            sa.Column("series_id", sa.Integer(), autoincrement=False, nullable=False),
            sa.Column("content", sa.LargeBinary(), nullable=False),
            sa.ForeignKeyConstraint(
                ["series_id"], ["series.id"], name=op.f(f"fk_{cache}_series_id"), ondelete="CASCADE"
            ),
            sa.PrimaryKeyConstraint("series_id", name=op.f(f"pk_{cache}")),
        )
    op.add_column("analyses", sa.Column("round", sa.JSON(none_as_null=True), nullable=True))
    for table in ("changes", "incidents"):
        op.add_column(
            table, sa.Column("gradual", sa.Boolean(), server_default=sa.false(), nullable=False)
        )
