"""Choosing a run's epoch, so that like is compared with like and histories carry on.

An epoch is the device's model and the environment's `EPOCH_KEYS`. But earlier runs may not have
recorded the model or the toolkit, and learning a fact is no change of environment. So a device's
first run with new facts may continue the epoch of an earlier run that does not contradict them.
"""

from collections.abc import Mapping, Sequence
from operator import attrgetter

from opwatch.services.ingest.identity import MODEL, digest, environment_facts, epoch_key
from opwatch.store import devices, runs, series
from opwatch.store.database import Db
from opwatch.store.runs import StoredRun
from opwatch_agent.wire import Device, Run, Scalar

Facts = Mapping[str, str]

# How many earlier runs are read to learn what their epoch stands for.
_NEWEST_RUNS = 50


def assign(db: Db, project_id: int, device_id: int, run: Run, series_ids: Sequence[int]) -> str:
    """The key of the run's epoch, which is stored if it is new."""
    facts = _facts(run.device, run.environment)
    # Builds that share an epoch from before toolkits were recorded may each have another toolkit.
    builds = sorted({(result.backend, result.variant) for result in run.results})
    key = digest([facts, builds]) if "toolkit" in facts else epoch_key(facts)
    if epoch := devices.epoch_for(db, device_id, key):
        return epoch
    epoch = _continued(db, project_id, device_id, facts, series_ids) or record(
        db, project_id, facts
    )
    # A run that measured nothing may not have come far enough to learn every fact.
    if any(result.status == "ok" for result in run.results):
        devices.remember_epoch(db, device_id, key, epoch)
    return epoch


def record(db: Db, project_id: int, facts: Facts) -> str:
    """Store the epoch of exactly these facts, and return its key."""
    key = epoch_key(facts)
    devices.record_epoch(db, project_id, key, dict(facts))
    return key


def _facts(device: Device, environment: Mapping[str, Scalar]) -> dict[str, str]:
    facts = environment_facts(environment)
    # An imported file that names only its host has that for a model, and hosted runners have a
    # new name every time.
    if device.model and device.model != device.host:
        facts[MODEL] = " ".join(device.model.split())
    return facts


def _measured(db: Db, series_ids: Sequence[int]) -> list[StoredRun]:
    return [run for run in runs.counted_holding(db, series_ids) if run.ok_count]


def _continued(
    db: Db, project_id: int, device_id: int, facts: Facts, series_ids: Sequence[int]
) -> str | None:
    """The epoch of the newest earlier run that differs only in what one of the two does not say."""
    # New cases go where their build's other cases would, or those could not follow them.
    sharing = _measured(db, series_ids) or _measured(db, series.of_same_builds(db, series_ids))
    candidates = sharing or runs.newest(db, project_id, device_id=device_id, limit=_NEWEST_RUNS)
    candidates.sort(key=attrgetter("started_at", "id"), reverse=True)
    recorded = devices.epoch_environments(db, project_id, {run.epoch for run in candidates})
    if epoch_key(facts) in recorded:
        return None

    def matches(earlier: StoredRun, *unrecorded: str) -> bool:
        known = recorded[earlier.epoch]
        ignored = {key for key in (MODEL, *unrecorded) if key not in known} | ({MODEL} - {*facts})
        return all(known.get(key) == facts.get(key) for key in {*known, *facts} - ignored)

    # Only the series' current epoch may learn its toolkit: an older one may have had another.
    is_current = bool(sharing) and matches(candidates[0], "toolkit")
    earlier = candidates[0] if is_current else next(filter(matches, candidates), None)
    if earlier is None:
        return None
    # What the epoch has learnt since it began stands in its runs, of which the newest counts.
    newest = [run.id for run in candidates if run.epoch == earlier.epoch][:_NEWEST_RUNS]
    headers, known = runs.headers(db, newest), dict(recorded[earlier.epoch])
    for header in (headers[run_id] for run_id in reversed(newest)):
        known |= _facts(Device(**header["device"]), header.get("environment", {}))
    agrees = all(known[key] == facts[key] for key in known.keys() & facts.keys())
    return earlier.epoch if agrees else None
