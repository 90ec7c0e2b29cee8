"""Each device's score over the default branch's commits, for all suites or for one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from itertools import groupby
from operator import attrgetter

import numpy as np

from opwatch.analysis import scores
from opwatch.analysis.order import FirstParentLine
from opwatch.analysis.scores import Chain, Floats, Link, Scores
from opwatch.errors import NotFound
from opwatch.services import history
from opwatch.services.access.projects import did_you_mean
from opwatch.services.history import devices, grids, points
from opwatch.services.incidents.wording import environment_difference
from opwatch.services.memo import Memo
from opwatch.store import browsing, results, runs, series
from opwatch.store import devices as device_store
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.results import STATUSES
from opwatch.store.runs import StoredRun
from opwatch.store.series import SeriesFilter, StoredSeries
from opwatch_agent.wire import wording
from opwatch_agent.wire.overview import Score
from opwatch_agent.wire.text import natural_key

# Links are kept for blocks of so many commits, so that a new run reads only its own block.
_BLOCK = 32
_OK, _WRONG = STATUSES.index("ok"), STATUSES.index("wrong")


@dataclass(frozen=True)
class DeviceLinks:
    # The suite of each group of series.
    suites: list[str]
    links: list[Link]

    def groups(self, suite: str | None) -> list[int]:
        return [group for group, name in enumerate(self.suites) if suite in (None, name)]

    def scores(self, suite: str | None) -> Scores:
        return scores.scores(self.links, self.groups(suite))


_blocks: Memo[tuple[Chain, list[Link]]] = Memo(4096)
_projects: Memo[dict[str, DeviceLinks]] = Memo(8)


def of(db: Db, project: Project, device: str | None, suite: str | None) -> list[Score]:
    """Oldest first. A retired device is left out unless it is named."""
    require_suite(db, project, suite)
    line = history.of(db, project).trunk
    active = device_store.active(db, project.id).values()
    names = {stored.name for stored in ([devices.get(db, project, device)] if device else active)}
    placed = []
    for name, linked in by_device(db, project).items():
        if name not in names:
            continue
        changes = _environment_changes(db, project, linked, suite)
        for position, score, cases in zip(*linked.scores(suite), strict=True):
            item = Score(
                device=name,
                suite=suite,
                commit=line.sha(position),
                score=score,
                cases=cases,
                environment=changes.get(position, []),
            )
            placed.append((position, name, item))
    return [item for *_, item in sorted(placed, key=lambda entry: entry[:2])]


def suites(db: Db, project: Project) -> list[str]:
    """Those that have times or rates, found without reading a series."""
    kinds = browsing.kinds_of_values(db, project.id)
    names = {suite for suite, *kind in kinds if suite and wording.is_speed_of(*kind)}
    return sorted(names, key=natural_key)


def require_suite(db: Db, project: Project, suite: str | None) -> None:
    if suite and suite not in (known := browsing.suites(db, project.id)):
        hint = did_you_mean(suite, known)
        raise NotFound(f"{project.name} has no suite {suite!r}{hint}", "suite")


def by_device(db: Db, project: Project) -> dict[str, DeviceLinks]:
    """By name, each device that has times or rates."""
    return _projects.get(db, project, project.revision, partial(_link_project, db, project))


def _environment_changes(
    db: Db, project: Project, linked: DeviceLinks, suite: str | None
) -> dict[int, list[str]]:
    changes = sorted(scores.epoch_changes(linked.links, linked.groups(suite)))
    keys = {epoch for _, *epochs in changes for epoch in epochs}
    facts = device_store.epoch_environments(db, project.id, keys) if keys else {}
    differences: defaultdict[int, dict[str, None]] = defaultdict(dict)
    for position, old, new in changes:
        differences[position] |= dict.fromkeys(environment_difference(facts[old], facts[new]))
    return {position: list(words) for position, words in differences.items()}


def _link_project(db: Db, project: Project) -> dict[str, DeviceLinks]:
    line = history.of(db, project).trunk
    speeds: defaultdict[int, list[StoredSeries]] = defaultdict(list)
    for stored in series.search(db, project.id, SeriesFilter()):
        if wording.is_speed(stored.item) and not stored.item.control:
            speeds[stored.device_id].append(stored)
    device_runs: defaultdict[int, list[StoredRun]] = defaultdict(list)
    for run in runs.at_commits(db, (line.commits[position] for position in line.measured)):
        device_runs[run.device_id].append(run)
    return {
        wanted[0].item.device: _link_device(db, project, line, wanted, device_runs[device_id])
        for device_id, wanted in speeds.items()
    }


def _link_device(
    db: Db,
    project: Project,
    line: FirstParentLine,
    wanted: Sequence[StoredSeries],
    device_runs: Sequence[StoredRun],
) -> DeviceLinks:
    numbers: dict[tuple[str, str, str], int] = {}
    keys = map(attrgetter("item.suite", "item.backend", "item.variant"), wanted)
    chain = Chain.start([numbers.setdefault(key, len(numbers)) for key in keys])
    links: list[Link] = []

    def position(run: StoredRun) -> int:
        return line.positions[run.commit_id]

    # A block's key covers the series and every run up to the block's end.
    digest = sha256(repr([stored.id for stored in wanted]).encode())
    ordered = sorted(device_runs, key=lambda run: (position(run), run.started_at, run.epoch))
    for _, members in groupby(ordered, key=lambda run: position(run) // _BLOCK):
        block = list(members)
        digest.update(repr([(position(run), run.id, run.epoch) for run in block]).encode())
        link_block = partial(_link_block, db, line, wanted, block, chain)
        chain, added = _blocks.get(db, project, digest.digest(), link_block)
        links += added
    return DeviceLinks([suite for suite, _, _ in numbers], links)


def _link_block(
    db: Db,
    line: FirstParentLine,
    wanted: Sequence[StoredSeries],
    block: Sequence[StoredRun],
    chain: Chain,
) -> tuple[Chain, list[Link]]:
    slots: dict[tuple[int, str], int] = {}
    slot_of_run = {
        run.id: slots.setdefault((line.positions[run.commit_id], run.epoch), len(slots))
        for run in block
    }
    values = _values(db, wanted, slot_of_run)
    signs = np.array([1 if stored.item.better == "higher" else -1 for stored in wanted])
    speeds = signs * np.log(np.where(values > 0, values, np.nan))
    links = []
    for (position, epoch), slot_speeds in zip(slots, speeds, strict=True):
        chain, link = chain.extended(position, epoch, slot_speeds)
        links.append(link)
    return chain, links


def _values(db: Db, wanted: Sequence[StoredSeries], slot_of_run: dict[int, int]) -> Floats:
    """The value of each series' point in each slot, or NaN unless the point is `ok`.

    It is what `history.points` gives, without the cost of an object for every result. The series
    are in order of id.
    """
    stored = results.as_array(db, list(slot_of_run))
    run_ids, series_ids = np.array(sorted(slot_of_run)), np.array([one.id for one in wanted])
    slots = np.array([slot_of_run[key] for key in run_ids])[run_ids.searchsorted(stored["run_id"])]
    is_good = (stored["status"] == _OK) & np.isin(stored["series_id"], series_ids)
    cells = slots[is_good] * len(wanted) + series_ids.searchsorted(stored["series_id"][is_good])
    size = (max(slot_of_run.values()) + 1) * len(wanted)
    table = grids.medians(cells, stored["value"][is_good], size).reshape(-1, len(wanted))
    if (is_wrong := stored["status"] == _WRONG).any():
        for column, sources in enumerate(points.sources_of(db, wanted).values()):
            spoils = np.isin(stored["series_id"][is_wrong], list(sources))
            table[slots[is_wrong][spoils], column] = np.nan
    return table
