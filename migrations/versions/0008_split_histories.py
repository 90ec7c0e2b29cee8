"""Note where a history seems to split."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


_OWNERS = {
    "series_id": "series",
    "dropped_series_id": "series",
    "project_id": "projects",
    "run_id": "runs",
}


def upgrade() -> None:
    op.create_table(
        "splits",
        *(sa.Column(name, sa.Integer(), autoincrement=False, nullable=False) for name in _OWNERS),
        *(
            sa.ForeignKeyConstraint(
                [name], [f"{table}.id"], name=op.f(f"fk_splits_{name}"), ondelete="CASCADE"
            )
            for name, table in _OWNERS.items()
        ),
        sa.PrimaryKeyConstraint("series_id", name=op.f("pk_splits")),
    )
    for name in ("dropped_series_id", "project_id", "run_id"):
        op.create_index(op.f(f"ix_splits_{name}"), "splits", [name])
