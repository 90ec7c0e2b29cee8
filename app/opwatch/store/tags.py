"""Tags: the names that a repository gives to commits."""

from collections.abc import Iterable, Mapping

import sqlalchemy as sa

from opwatch.store.database import Db
from opwatch.store.dialect import among, upsert
from opwatch.store.tables import tags
from opwatch_agent.wire.text import natural_key


def save(db: Db, project_id: int, commit_ids: Mapping[str, int]) -> None:
    """Add these tags, or move them."""
    if not commit_ids:
        return
    insert = upsert(db, tags)
    db.execute(
        insert.on_conflict_do_update(
            index_elements=["project_id", "name"], set_={"commit_id": insert.excluded.commit_id}
        ),
        [
            {"project_id": project_id, "name": name, "commit_id": commit_id}
            for name, commit_id in commit_ids.items()
        ],
    )


def commit_ids(db: Db, project_id: int, names: Iterable[str] | None = None) -> dict[str, int]:
    """By name, the commit of each of these tags or of all, with v1.9 before v1.10."""
    query = sa.select(tags.c.name, tags.c.commit_id).filter_by(project_id=project_id)
    if names is not None:
        query = query.where(among(db, tags.c.name, names))
    rows = sorted(db.execute(query), key=lambda row: natural_key(row.name))
    return {row.name: row.commit_id for row in rows}


def by_commit(db: Db, project_id: int) -> dict[int, list[str]]:
    names: dict[int, list[str]] = {}
    for name, commit_id in commit_ids(db, project_id).items():
        names.setdefault(commit_id, []).append(name)
    return names
