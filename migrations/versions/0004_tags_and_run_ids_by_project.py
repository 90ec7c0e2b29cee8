"""Add tags, make run ids unique within a project, and keep what orders commits and cases."""

import re

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_NUMBER = re.compile(r"0*([0-9]+)(\.[0-9]+)?")


def upgrade() -> None:
    _add_tags()
    _scope_run_ids()
    _add_sort_keys()
    op.add_column("commits", sa.Column("received_at", sa.DateTime(), nullable=True))
    # These rows come after every branch that is known, so no project's default branch changes.
    op.execute(
        "INSERT INTO branches (project_id, name, known_through) "
        "SELECT DISTINCT project_id, '', 0 FROM runs WHERE branch = '' AND NOT dirty"
    )


def _add_tags() -> None:
    op.create_table(
        "tags",
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("commit_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["commit_id"], ["commits.id"], name=op.f("fk_tags_commit_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["project_id"], ["projects.id"], name=op.f("fk_tags_project_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("project_id", "name", name=op.f("pk_tags")),
    )
    op.create_index(op.f("ix_tags_commit_id"), "tags", ["commit_id"])


def _scope_run_ids() -> None:
    db = op.get_bind()
    is_sqlite = db.dialect.name == "sqlite"
    # SQLite copies the table, and would then hand out the ids of the newest deleted runs again.
    last = is_sqlite and db.scalar(sa.text("SELECT seq FROM sqlite_sequence WHERE name = 'runs'"))
    with op.batch_alter_table("runs", table_kwargs={"sqlite_autoincrement": True}) as runs:
        runs.drop_constraint(op.f("uq_runs_public_id"), type_="unique")
        runs.create_unique_constraint(
            op.f("uq_runs_public_id_project_id"), ["public_id", "project_id"]
        )
    if last:
        db.execute(sa.text("DELETE FROM sqlite_sequence WHERE name = 'runs'"))
        db.execute(sa.text("INSERT INTO sqlite_sequence VALUES ('runs', :last)"), {"last": last})


def _add_sort_keys() -> None:
    op.add_column("cases", sa.Column("sort_key", sa.Text(), nullable=False, server_default=""))
    db = op.get_bind()
    keys = [
        {"id": case_id, "key": _NUMBER.sub(_with_length, words)}
        for case_id, words in db.execute(sa.text("SELECT id, words FROM cases"))
    ]
    if keys:
        db.execute(sa.text("UPDATE cases SET sort_key = :key WHERE id = :id"), keys)


def _with_length(number: re.Match[str]) -> str:
    return f"{len(number[1]):02}{number[1]}{number[2] or ''}"
