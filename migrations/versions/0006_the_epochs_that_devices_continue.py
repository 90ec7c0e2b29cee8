"""Add the epoch that a device's runs go into. Stored runs keep theirs."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "device_epochs",
        sa.Column("device_id", sa.Integer(), nullable=False),
        sa.Column("facts_key", sa.Text(), nullable=False),
        sa.Column("epoch", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["device_id"],
            ["devices.id"],
            name=op.f("fk_device_epochs_device_id"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("device_id", "facts_key", name=op.f("pk_device_epochs")),
    )
