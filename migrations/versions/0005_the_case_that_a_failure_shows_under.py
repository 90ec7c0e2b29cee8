"""Show a series that has only ever failed under the case that other series measure."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_IDENTITY = ("project_id", "suite", "name", "version")


def upgrade() -> None:
    shown = sa.Column("shown_case_id", sa.Integer(), server_default="0", nullable=False)
    op.add_column("series", shown)
    op.execute("UPDATE series SET shown_case_id = case_id")
    op.create_index(op.f("ix_series_shown_case_id"), "series", ["shown_case_id"])

    db = op.get_bind()
    columns = map(sa.column, ("id", "metric", *_IDENTITY))
    cases = sa.table("cases", *columns, sa.column("params", sa.JSON))
    rows = db.execute(sa.select(cases).order_by(cases.c.id.desc())).all()
    keys = [json.dumps(row[2:], sort_keys=True) for row in rows]
    oldest = {key: row.id for key, row in zip(keys, rows, strict=True) if row.metric}
    moves = [
        {"own": row.id, "shown": oldest[key]}
        for key, row in zip(keys, rows, strict=True)
        if not row.metric and key in oldest
    ]
    if moves:
        db.execute(sa.text("UPDATE series SET shown_case_id = :shown WHERE case_id = :own"), moves)
