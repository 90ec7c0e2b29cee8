"""Whole runs' results as arrays. They are kept, since each gate reads much the same history."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from opwatch.services.memo import Memo
from opwatch.store import results, runs
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.runs import StoredRun

# A run's id, and a hash of its series' ids. Only a join changes its results, and then those too.
_Key = tuple[int, int]
# In bytes: room for about 1.5 million results.
_SIZE, _ENTRY_OVERHEAD = 32 * 2**20, 400

_kept: Memo[bytes] = Memo(_SIZE, lambda packed: len(packed) + _ENTRY_OVERHEAD)


def read(db: Db, project: Project, groups: Sequence[Sequence[StoredRun]]) -> list[NDArray[np.void]]:
    """For each group of runs, their results as `results.as_array` gives them."""
    every_run = [run for group in groups for run in group]
    layouts = {key: hash(tuple(ids)) for key, ids in runs.series_ids(db, every_run).items()}
    keys = {run.id: (run.id, layouts[run.layout_id]) for run in every_run}
    packed = _kept.get_many(db, project, list(keys.values()), lambda missing: _packed(db, missing))
    return [
        np.frombuffer(b"".join(packed[keys[run.id]] for run in group), results.RECORD)
        for group in groups
    ]


def _packed(db: Db, keys: Sequence[_Key]) -> Iterator[bytes]:
    run_ids = [run_id for run_id, _ in keys]
    stored = results.as_array(db, run_ids)
    stored = stored.take(stored["run_id"].argsort(kind="stable"))
    starts, stops = (stored["run_id"].searchsorted(run_ids, side) for side in ("left", "right"))
    return (stored[start:stop].tobytes() for start, stop in zip(starts, stops, strict=True))
