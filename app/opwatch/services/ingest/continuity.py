"""Carrying on what opwatch 0.1 stored from files that are read otherwise today.

A run's id comes from its content, and a series' from its name and params. So without this, such a
file would be stored a second time, and each of its series would start again.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from opwatch.services.ingest.identity import Identity
from opwatch.store import devices, series
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch_agent.wire import Result, Run, units

# The parts of a series' identity that today's readers may give otherwise.
_REREAD = ("name", "params", "backend")


def on_stored_series(db: Db, project: Project, run: Run, former: Sequence[Result | None]) -> Run:
    """The run, with each result on the series that its former reading started, if there is one."""
    device = devices.find(db, project.id, run.device.name)
    if device is None:
        return run
    renamed = [
        result.model_copy(update={key: getattr(old, key) for key in _REREAD}) if old else result
        for result, old in zip(run.results, former, strict=True)
    ]
    keys = [_key(result, project) for result in run.results]
    former_keys = [_key(result, project) for result in renamed]
    stored = series.by_keys(db, device.id, {*keys, *former_keys})
    # Two benchmarks that were once read as one cannot both go on as that one.
    owners = defaultdict(set)
    for index, key in enumerate(keys):
        if key in stored:
            owners[stored[key].id].add(index)
    results = []
    for index, (result, key) in enumerate(zip(run.results, keys, strict=True)):
        if (row := stored.get(former_keys[index])) and owners[row.id] <= {index}:
            owners[row.id].add(index)
            result, key = renamed[index], former_keys[index]
        results.append(_in_stored_unit(result, stored[key].unit) if key in stored else result)
    return run.model_copy(update={"results": results})


def _key(result: Result, project: Project) -> str:
    fields: Mapping[str, Any] = dict(result) | {"metric": _metric(result)}
    return Identity.of(fields, project.settings).key


def _metric(result: Result) -> str:
    return result.metric or (units.parse(result.unit).metric if result.unit else "")


def _in_stored_unit(result: Result, stored: str) -> Result:
    """All of Go's "ns/op 24 B/op 1 allocs/op" was taken for a unit, and its values as they were."""
    if result.unit and stored.split()[:1] == [result.unit] != stored.split():
        return result.model_copy(update={"unit": stored, "metric": _metric(result)})
    return result
