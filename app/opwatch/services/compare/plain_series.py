"""Reading as blocks the series that have nothing but good, positive results around a head."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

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
from opwatch.store.results import STATUSES
from opwatch.store.runs import StoredRun
from opwatch.store.series_kinds import Kind

# How many commits are read, so that a series which a few of them lack still has its history.
_WINDOW = HISTORY + 5
# How many commits next to the base and the head a judgement by points would see.
_NEAR = NEIGHBOURS + 2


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


def read(
    db: Db, line: FirstParentLine, fork: int, head_id: int, epochs: Mapping[int, set[str]]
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
    return [
        plain
        for device, columns in chosen.items()
        for plain in _of_device(db, device, columns, commits[device], by_device[device])
    ]


def read_newest(db: Db, line: FirstParentLine, device: int) -> list[PlainSeries]:
    """With a head that is yet to come, and repeats the device's newest commit on the line."""
    newest = line.graph[line.commits[line.measured_by(device)[-1]]]
    epoch = min(epoch for device_id, epoch in newest.measured if device_id == device)
    measured = line.measured_by(device, epoch)
    columns = _Columns(epoch, measured[-_WINDOW:], len(measured) > _WINDOW, False, [], [], [])
    commits = [line.commits[position] for position in columns.history]
    return list(_of_device(db, device, columns, commits, runs.at_commits(db, commits, [device])))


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


def _of_device(
    db: Db, device: int, columns: _Columns, commits: Sequence[int], every_run: Sequence[StoredRun]
) -> Iterator[PlainSeries]:
    base, head = len(columns.history) - 1, len(commits) - 1
    own_runs = [run for run in every_run if run.epoch == columns.epoch]
    has_other_epoch = any(
        r.commit_id == commits[base] for r in every_run if r.epoch != columns.epoch
    )
    # The line may be newer than this snapshot of the runs.
    if has_other_epoch or not own_runs:
        return
    grid = grids.read(db, commits, own_runs)
    if head == base:
        grid = grid.repeated()

    # A failure or a skip in the past is only a gap. Any other result bears on the whole family.
    is_gap = np.isin(grid.others["status"], [STATUSES.index("failed"), STATUSES.index("skipped")])
    is_gap &= ~np.isin(grid.columns_of_others, [base, head])
    spoilt = np.unique(grid.others["series_id"][~is_gap]).tolist()
    relatives = [stored.id for stored in series.with_families(db, spoilt)] if spoilt else []
    is_plain = (grid.counts[:, base] > 0) & ~np.isin(grid.series_ids, relatives)
    if columns.is_cut:
        is_plain &= np.count_nonzero(grid.counts[:, : base + 1], axis=1) >= HISTORY

    by_unit: defaultdict[str, list[Kind]] = defaultdict(list)
    for kind in series_kinds.of(db, grid.series_ids[is_plain].tolist()):
        if kind.metric and not kind.control:
            by_unit[kind.unit].append(kind)
    head_builds = {run.build_hash for run in own_runs if run.commit_id == commits[head]} - {None}
    shares_build = any(
        r.build_hash in head_builds for r in own_runs if r.commit_id == commits[base]
    )
    for unit, kinds in by_unit.items():
        ids = np.concatenate([kind.ids for kind in kinds])
        signs = [np.full(len(kind.ids), -1 if kind.better == "higher" else 1) for kind in kinds]
        block = _block(grid, grid.series_ids.searchsorted(ids), np.concatenate(signs), columns)
        yield PlainSeries(device, columns.epoch, unit, ids, kinds, block, shares_build)


def _block(grid: Grid, rows: Ints, signs: Ints, columns: _Columns) -> Block:
    end = len(columns.history)
    has_value = grid.counts[rows, :end] > 0
    width = min(HISTORY, has_value.sum(axis=1).max())
    # For each series, the columns of its newest points, after those in which it has none.
    past = np.argsort(has_value, axis=1, kind="stable")[:, -width:]
    newest = np.column_stack([past[:, -LEAST_HISTORY:], np.full(len(rows), -1)])
    across = rows[:, None]
    freedom = (grid.counts[across, newest] - 1).clip(0).sum(axis=1)
    positions: NDArray[np.int32] = np.array(columns.history, np.int32)[past]
    middle = end + len(columns.before_head)
    return Block(
        signs=signs,
        values=grid.values[across, past],
        positions=positions * (grid.counts[across, past] > 0),
        is_rerun=grid.counts[across, past] > 1,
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
