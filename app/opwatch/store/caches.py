"""What the worker keeps of each series to save time. Dropping any of it loses nothing."""

from collections.abc import Iterable, Mapping

import sqlalchemy as sa

from opwatch.store import bulk
from opwatch.store.analysis_tables import cached_memos, cached_results
from opwatch.store.database import Db
from opwatch.store.dialect import among_parameter, built_once

RESULTS, MEMOS = cached_results, cached_memos


def read(db: Db, cache: sa.Table, series_ids: Iterable[int]) -> dict[int, bytes]:
    """By series id, for those that have an entry."""
    return dict(db.execute(_select(db, cache), {"ids": list(series_ids)}).all())


def write(db: Db, cache: sa.Table, contents: Mapping[int, bytes]) -> None:
    rows = [{"series_id": key, "content": content} for key, content in contents.items()]
    bulk.upsert(db, cache, rows)


@built_once
def _select(db: Db, cache: sa.Table) -> sa.Select[int, bytes]:
    wanted = among_parameter(db, cache.c.series_id, "ids")
    return sa.select(cache.c.series_id, cache.c.content).where(wanted)
