"""Reading as blocks the series that have nothing but good, positive results around a head."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from opwatch.analysis.order import FirstParentLine
from opwatch.analysis.verdicts.arrays import Ints, quantile
from opwatch.analysis.verdicts.blocks import REPEATS, Block
from opwatch.analysis.verdicts.decision import NEIGHBOURS
from opwatch.analysis.verdicts.histories import LEAST_HISTORY
from opwatch.analysis.verdicts.judging import HISTORY
from opwatch.services.history import grids
from opwatch.services.history.grids import Grid
from opwatch.store import runs, series, series_kinds
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.results import STATUSES
from opwatch.store.runs import StoredRun
from opwatch.store.series_kinds import Kind

# How many commits are read, so that a series which a few of them lack still has its history.
_WINDOW = HISTORY + 5
# How many commits next to the base and the head a judgement by points would see.
_NEAR = NEIGHBOURS + 2
# Small devices share their queries, and large ones are read one by one to bound the memory.
_RESULTS_AT_ONCE, _DEVICES_AT_ONCE = 100_000, 64


@dataclass(frozen=True)
class PlainSeries:
    """A device's plain series of one unit. The block has a row for each id."""

    device_id: int
    epoch: str
    unit: str
    ids: Ints
    # The ids again, sorted into those that differ only in name and params.
    kinds: list[Kind]
    block: Block
    # Whether a build of the head was measured before, so that a change may be the machine's.
    shares_build: bool


@dataclass(frozen=True)
class _Columns:
    """The positions that a device measured in its head's epoch."""

    epoch: str
    history: list[int]
    is_cut: bool
    is_base_followed: bool
    # The nearest first.
    before_head: list[int]
    after_head: list[int]
    # These are read only to find the series that are not plain there.
    further: list[int]

    def commits(self, line: FirstParentLine, head_id: int) -> list[int]:
        positions = (*self.history, *self.before_head, *self.after_head, *self.further)
        return [*(line.commits[position] for position in positions), head_id]


@dataclass(frozen=True)
class _Device:
    id: int
    columns: _Columns
    # A commit id for each column.
    commits: list[int]
    every_run: Sequence[StoredRun]

    @cached_property
    def runs(self) -> list[StoredRun]:
        return [run for run in self.every_run if run.epoch == self.columns.epoch]

    @property
    def base(self) -> int:
        """The base's column."""
        return len(self.columns.history) - 1


def read(
    db: Db,
    project: Project,
    line: FirstParentLine,
    fork: int,
    head_id: int,
    epochs: Mapping[int, set[str]],
) -> list[PlainSeries]:
    """The head is later than the position `fork`. `epochs` are the head's, by device id."""
    chosen = {
        device: columns
        for device, own in epochs.items()
        if len(own) == 1 and (columns := _columns(line, fork, head_id, device, min(own)))
    }
    commits = {device: columns.commits(line, head_id) for device, columns in chosen.items()}
    by_device: defaultdict[int, list[StoredRun]] = defaultdict(list)
    for run in runs.at_commits(db, set().union(*commits.values()), chosen):
        if run.commit_id in commits[run.device_id]:
            by_device[run.device_id].append(run)
    devices = [
        _Device(device, columns, commits[device], by_device[device])
        for device, columns in chosen.items()
        if _is_of_one_epoch(by_device[device], columns, commits[device])
    ]
    return [plain for batch in _batches(devices) for plain in _of_devices(db, project, batch)]


def read_newest(db: Db, project: Project, line: FirstParentLine, device: int) -> list[PlainSeries]:
    """With a head that is yet to come, and repeats the device's newest commit on the line."""
    newest = line.graph[line.commits[line.measured_by(device)[-1]]]
    epoch = min(epoch for device_id, epoch in newest.measured if device_id == device)
    measured = line.measured_by(device, epoch)
    columns = _Columns(epoch, measured[-_WINDOW:], len(measured) > _WINDOW, False, [], [], [])
    commits = [line.commits[position] for position in columns.history]
    every_run = runs.at_commits(db, commits, [device])
    if not _is_of_one_epoch(every_run, columns, commits):
        return []
    return list(_of_devices(db, project, [_Device(device, columns, commits, every_run)]))


def _columns(
    line: FirstParentLine, fork: int, head_id: int, device: int, epoch: str
) -> _Columns | None:
    """None unless the device's nearest commit up to the fork was measured in this epoch."""
    measured, in_any_epoch = line.measured_by(device, epoch), line.measured_by(device)
    stop = bisect_right(measured, fork)
    if not stop or measured[stop - 1] != in_any_epoch[bisect_right(in_any_epoch, fork) - 1]:
        return None
    before, after, near = [], [], measured[stop : stop + _NEAR]
    if (head := line.positions.get(head_id)) is not None:
        index = bisect_left(measured, head)
        before, after = measured[stop:index][::-1], measured[index + 1 :]
        near = [at for at in near if at < head] + before[: _NEAR - 1] + after[:_NEAR]
    before, after = before[:REPEATS], after[:REPEATS]
    history, further = measured[max(0, stop - _WINDOW) : stop], set(near) - {*before, *after}
    is_followed = bool(near if head is None else before)
    return _Columns(epoch, history, stop > _WINDOW, is_followed, before, after, sorted(further))


def _is_of_one_epoch(every_run: Sequence[StoredRun], columns: _Columns, commits: list[int]) -> bool:
    """Whether the base has no other epoch. The line may be newer than this snapshot of the runs."""
    base_id = commits[len(columns.history) - 1]
    others = [run for run in every_run if run.epoch != columns.epoch]
    return len(others) < len(every_run) and all(run.commit_id != base_id for run in others)


def _batches(devices: Sequence[_Device]) -> Iterator[list[_Device]]:
    batch: list[_Device] = []
    size = 0
    for device in devices:
        own = sum(run.result_count for run in device.runs)
        if batch and (size + own > _RESULTS_AT_ONCE or len(batch) == _DEVICES_AT_ONCE):
            yield batch
            batch, size = [], 0
        batch.append(device)
        size += own
    if batch:
        yield batch


def _of_devices(db: Db, project: Project, devices: Sequence[_Device]) -> Iterator[PlainSeries]:
    tables = grids.read(db, project, [(device.commits, device.runs) for device in devices])
    spoilt = [key for pair in zip(devices, tables, strict=True) for key in _spoilt(*pair)]
    relatives = [stored.id for stored in series.with_families(db, spoilt)] if spoilt else []
    plain_ids = []
    for device, grid in zip(devices, tables, strict=True):
        is_plain = (grid.counts[:, device.base] > 0) & ~np.isin(grid.series_ids, relatives)
        if device.columns.is_cut:
            is_plain &= np.count_nonzero(grid.counts[:, : device.base + 1], axis=1) >= HISTORY
        plain_ids += grid.series_ids[is_plain].tolist()

    kinds: defaultdict[int, list[Kind]] = defaultdict(list)
    for kind in series_kinds.of(db, plain_ids):
        if kind.metric and not kind.control:
            kinds[kind.device_id].append(kind)
    for device, grid in zip(devices, tables, strict=True):
        yield from _by_unit(device, grid, kinds[device.id])


def _spoilt(device: _Device, grid: Grid) -> list[int]:
    """A failure or a skip in the past is only a gap. Any other result bears on the whole family."""
    is_gap = np.isin(grid.others["status"], [STATUSES.index("failed"), STATUSES.index("skipped")])
    is_gap &= ~np.isin(grid.columns_of_others, [device.base, len(device.commits) - 1])
    ids: list[int] = np.unique(grid.others["series_id"][~is_gap]).tolist()
    return ids


def _by_unit(device: _Device, grid: Grid, every_kind: Sequence[Kind]) -> Iterator[PlainSeries]:
    columns, base_id, head_id = device.columns, device.commits[device.base], device.commits[-1]
    if device.base == len(device.commits) - 1:
        grid = grid.repeated()
    head_builds = {run.build_hash for run in device.runs if run.commit_id == head_id} - {None}
    shares_build = any(r.build_hash in head_builds for r in device.runs if r.commit_id == base_id)
    for unit in dict.fromkeys(kind.unit for kind in every_kind):
        kinds = [kind for kind in every_kind if kind.unit == unit]
        ids = np.concatenate([kind.ids for kind in kinds])
        signs = [np.full(len(kind.ids), -1 if kind.better == "higher" else 1) for kind in kinds]
        block = _block(grid, grid.series_ids.searchsorted(ids), np.concatenate(signs), columns)
        yield PlainSeries(device.id, columns.epoch, unit, ids, kinds, block, shares_build)


def _block(grid: Grid, rows: Ints, signs: Ints, columns: _Columns) -> Block:
    end = len(columns.history)
    has_value = grid.counts[rows, :end] > 0
    width = min(HISTORY, has_value.sum(axis=1).max())
    # For each series, the columns of its newest points, after those in which it has none.
    valued_columns = np.argsort(has_value, axis=1, kind="stable")[:, -width:]
    newest = np.column_stack([valued_columns[:, -LEAST_HISTORY:], np.full(len(rows), -1)])
    across = rows[:, None]
    freedom = (grid.counts[across, newest] - 1).clip(0).sum(axis=1)
    positions: NDArray[np.int32] = np.array(columns.history, np.int32)[valued_columns]
    middle = end + len(columns.before_head)
    return Block(
        signs=signs,
        values=grid.values[across, valued_columns],
        positions=positions * (grid.counts[across, valued_columns] > 0),
        is_rerun=grid.counts[across, valued_columns] > 1,
        sample_noise=quantile(grid.spreads[across, newest]),
        rerun_noise=np.sqrt(grid.scatter[across, newest].sum(axis=1) / freedom.clip(1)),
        rerun_freedom=freedom,
        heads=grid.values[rows, -1],
        is_base_followed=columns.is_base_followed,
        head_runs=grid.counts[rows, -1],
        neighbours=(
            grid.values[rows, end:middle],
            grid.values[rows, middle : middle + len(columns.after_head)],
        ),
    )
