"""Reading many series of one device as timelines, mostly from a cache of their newest results.

A cached result is used only for a run that counts today and that holds the series, and whatever is
not cached is read from the rows. So the cache can be out of date, or gone, without harm.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from opwatch.analysis.model import Point
from opwatch.analysis.order import FirstParentLine
from opwatch.analysis.timeline import EPOCH, OK, POSITION, RUNS, SOURCE, STATUS, STATUSES, Timeline
from opwatch.services.history import points
from opwatch.store import caches, results, runs
from opwatch.store.database import Db
from opwatch.store.runs import StoredRun
from opwatch.store.series import StoredSeries

# A series' entry is written again once it lacks this many results.
_REFRESH_AFTER = 16
# A missing value is NaN, and a missing spread is -1.
_RESULT = np.dtype(
    [("run_id", "<i4"), ("value", "<f8"), ("spread", "<i4"), ("samples", "<i2"), ("status", "i1")]
)
_Results = NDArray[np.void]


class Excerpt(NamedTuple):
    """A contiguous part of a series, and whether it may go on beyond either end."""

    points: Timeline
    cut_before: bool = False
    cut_after: bool = False


class Reader:
    """Reads series of one device, and notes what is worth caching for the next time."""

    def __init__(self, db: Db, line: FirstParentLine, wanted: Sequence[StoredSeries]) -> None:
        self.db, self.line, self.wanted = db, line, wanted
        self.sources = points.sources_of(db, wanted)
        self.cached: dict[int, bytes] = {}
        # By series id, the entries to write to `caches.RESULTS`.
        self.to_cache: dict[int, bytes] = {}

    def around(
        self, span: tuple[int, int], margin: int, suffices: Callable[[StoredSeries, Excerpt], bool]
    ) -> dict[int, Excerpt]:
        """By series id, an excerpt that covers `span` and suffices, or else the whole series."""
        self.cached = caches.read(self.db, caches.RESULTS, set().union(*self.sources.values()))
        wanted, device_id = self.wanted, self.wanted[0].device_id
        measured, excerpts = self.line.measured_by(device_id), {}
        for widening in points.WIDENINGS:
            reach = math.ceil(margin * widening)
            positions, cut_before, cut_after = points.part_around(measured, span, reach, reach)
            commits = [self.line.commits[position] for position in positions]
            stored_runs = runs.at_commits(self.db, commits, [device_id])
            # An excerpt from the middle of the history would push the newest results out.
            timelines = self._read(wanted, stored_runs, 0 if cut_after else len(stored_runs))
            for stored, timeline in zip(wanted, timelines, strict=True):
                excerpt = Excerpt(timeline, cut_before, cut_after)
                if not (cut_before or cut_after) or suffices(stored, excerpt):
                    excerpts[stored.id] = excerpt
            if not (wanted := [stored for stored in wanted if stored.id not in excerpts]):
                return excerpts
        return excerpts | self._whole(wanted, reach)

    def whole(self, margin: int) -> dict[int, Excerpt]:
        """From the rows alone, which renews the cache for a later `around` with this margin."""
        return self._whole(self.wanted, math.ceil(margin * points.WIDENINGS[0]), is_renewal=True)

    def _whole(
        self, wanted: Sequence[StoredSeries], kept: int, *, is_renewal: bool = False
    ) -> dict[int, Excerpt]:
        stored_runs = points.runs_holding(self.db, self.line, wanted, self.sources)
        timelines = self._read(wanted, stored_runs, kept, is_renewal=is_renewal)
        return {s.id: Excerpt(timeline) for s, timeline in zip(wanted, timelines, strict=True)}

    def _read(
        self,
        wanted: Sequence[StoredSeries],
        stored_runs: Sequence[StoredRun],
        kept: int,
        *,
        is_renewal: bool = False,
    ) -> list[Timeline]:
        """`kept` is how many of each series' newest results to cache."""
        source_ids = sorted(set().union(*(self.sources[stored.id] for stored in wanted)))
        grid = _Grid(self.db, self.line, source_ids, stored_runs)
        grid.add_cached([self.cached.get(key, b"") for key in source_ids])
        lacking = grid.add_rest(self.db)
        for key, count in zip(source_ids, lacking.tolist(), strict=True):
            if is_renewal or (kept and count >= _REFRESH_AFTER):
                self.to_cache[key] = grid.results([key])[1][-kept:].tobytes()
        # A build has a point for each run, though it has a result only when it fails.
        builds = [stored for stored in wanted if stored.is_build]
        built = points.of_runs(self.db, self.line, builds, stored_runs) if builds else {}
        return [
            Timeline.of(built[s.id]) if s.id in built else grid.timeline(sorted(self.sources[s.id]))
            for s in wanted
        ]


class _Grid:
    """Results with a row for each series, and a column for each run in the order of the line."""

    def __init__(
        self, db: Db, line: FirstParentLine, series_ids: list[int], stored_runs: Sequence[StoredRun]
    ) -> None:
        self.series_ids = np.array(series_ids)
        self.rows = {key: row for row, key in enumerate(series_ids)}
        layouts = runs.series_ids(db, stored_runs)
        held = {key: np.isin(self.series_ids, ids) for key, ids in layouts.items()}
        relevant = {key for key, is_held in held.items() if is_held.any()}
        ordered = sorted(
            (run for run in stored_runs if run.layout_id in relevant),
            key=lambda run: (line.positions[run.commit_id], run.started_at, run.epoch),
        )
        self.frames = points.frames_of(line, ordered)
        self.run_ids = np.array([run.id for run in ordered], np.int32)
        self.by_run_id = self.run_ids.argsort()
        shape = len(series_ids), len(ordered)
        self.is_held = np.array([held[run.layout_id] for run in ordered], bool).T.reshape(shape)
        self.is_filled = np.zeros(shape, np.bool_)
        # As raw bytes, which NumPy copies many times faster than it does fields.
        self.cells = np.zeros(shape, f"V{_RESULT.itemsize}")

        epochs: dict[str, int] = {}
        slots: dict[tuple[int, str], int] = {}
        # The rows of `Timeline.columns` that a run fixes.
        self.places = np.zeros((SOURCE + 1, len(ordered)), np.int32)
        self.places[POSITION] = [line.positions[run.commit_id] for run in ordered]
        self.places[EPOCH] = [epochs.setdefault(run.epoch, len(epochs)) for run in ordered]
        # A number for each commit in each epoch. Runs that share one are reruns.
        self.slots = np.array(
            [slots.setdefault((run.commit_id, run.epoch), len(slots)) for run in ordered], np.intp
        )

    def add_cached(self, entries: Sequence[bytes]) -> None:
        rows = np.arange(len(entries)).repeat([len(entry) // _RESULT.itemsize for entry in entries])
        self._fill(rows, np.frombuffer(b"".join(entries), _RESULT))

    def add_rest(self, db: Db) -> NDArray[np.intp]:
        """Read the results that are still missing, and return how many each series lacked."""
        is_missing = self.is_held & ~self.is_filled
        lacking: NDArray[np.intp] = is_missing.sum(axis=1)
        # A series that has no entry must not make the others read all their rows too.
        groups = (lacking > 0) & (lacking <= _REFRESH_AFTER), lacking > _REFRESH_AFTER
        blocks = [
            (self.series_ids[group].tolist(), self.run_ids[is_missing[group].any(axis=0)].tolist())
            for group in groups
        ]
        if stored := results.of_runs(db, blocks):
            series_ids, *columns = zip(*stored, strict=True)
            added = np.zeros(len(stored), _RESULT)
            for name, column in zip(_RESULT.names or (), columns, strict=True):
                numbers = np.array(column, np.float64)
                added[name] = np.nan_to_num(numbers, nan=-1) if name == "spread" else numbers
            self._fill(self.series_ids.searchsorted(series_ids), added)
        return lacking

    def _fill(self, rows: NDArray[np.intp], added: _Results) -> None:
        if not len(self.run_ids):
            return
        run_ids = added["run_id"].copy()
        ranks = self.run_ids[self.by_run_id].searchsorted(run_ids)
        columns = self.by_run_id.take(ranks, mode="clip")
        cells = rows * len(self.run_ids) + columns
        counts = (self.run_ids[columns] == run_ids) & self.is_held.take(cells)
        self.cells.put(cells[counts], added.view(self.cells.dtype)[counts])
        self.is_filled.put(cells[counts], True)

    def results(self, series_ids: Sequence[int]) -> tuple[NDArray[np.intp], _Results]:
        """The columns at which these series have results, in order, and those results."""
        rows = [self.rows[key] for key in series_ids]
        columns, own_rows = self.is_filled.take(rows, 0).T.nonzero()
        return columns, self.cells.take(rows, 0)[own_rows, columns].view(_RESULT)

    def timeline(self, series_ids: Sequence[int]) -> Timeline:
        """The points that these series' results make together."""
        at, own = self.results(series_ids)
        values = np.where(own["status"] == OK, own["value"], np.nan)
        spreads = np.where(own["spread"] < 0, np.nan, own["spread"] * results.SPREAD_UNIT)
        columns = self.places.take(at, 1)
        columns[STATUS], columns[RUNS] = own["status"], ~np.isnan(values)
        columns[SOURCE] = np.arange(len(at))
        frames, combined = self.frames, dict[int, Point]()

        def point_at(index: int) -> Point:
            if index in combined:
                return combined[index]
            run_id, value, spread, samples, status = own.item(index)
            value, spread = None if math.isnan(value) else value, None if spread < 0 else spread
            return points.of_results([(0, run_id, value, spread, samples, status)], frames)[0]

        slots = self.slots[at]
        is_repeated = np.bincount(slots)[slots] > 1
        if not is_repeated.any():
            return Timeline(values, spreads, columns, point_at)
        reruns: dict[int, list[int]] = {}
        for index in is_repeated.nonzero()[0].tolist():
            reruns.setdefault(slots.item(index), []).append(index)
        for first, *others in reruns.values():
            point = combined[first] = points.combine(list(map(point_at, [first, *others])))
            values[first] = point.value if point.status == "ok" else np.nan
            spreads[first] = np.nan if point.spread is None else point.spread
            columns[STATUS, first] = STATUSES.index(point.status)
            columns[RUNS, first], is_repeated[first] = len(point.values), False
        return Timeline(values, spreads, columns, point_at).where(~is_repeated)
