"""What the worker keeps of each series to save time. Dropping any of it loses nothing."""

from collections.abc import Iterable, Mapping

import sqlalchemy as sa

from opwatch.store.analysis_tables import cached_memos, cached_results
from opwatch.store.database import Db
from opwatch.store.dialect import among_parameter, built_once, upsert

RESULTS, MEMOS = cached_results, cached_memos


def read(db: Db, cache: sa.Table, series_ids: Iterable[int]) -> dict[int, bytes]:
    """By series id, for those that have an entry."""
    return dict(db.execute(_select(db, cache), {"ids": list(series_ids)}).all())


def write(db: Db, cache: sa.Table, contents: Mapping[int, bytes]) -> None:
    if contents:
        rows = [{"series_id": key, "content": content} for key, content in contents.items()]
        db.execute(_upsert(db, cache), rows)


@built_once
def _select(db: Db, cache: sa.Table) -> sa.Select[int, bytes]:
    wanted = among_parameter(db, cache.c.series_id, "ids")
    return sa.select(cache.c.series_id, cache.c.content).where(wanted)


@built_once
def _upsert(db: Db, cache: sa.Table) -> sa.Insert:
    insert = upsert(db, cache)
    content = {"content": insert.excluded.content}
    return insert.on_conflict_do_update(index_elements=["series_id"], set_=content)
