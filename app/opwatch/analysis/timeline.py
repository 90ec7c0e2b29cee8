"""A series' points as NumPy columns. A `Point` is made only when one is asked for."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import overload

import numpy as np
from numpy.typing import NDArray

from opwatch.analysis.model import Point
from opwatch_agent.wire import Status

# In the order of the numbers under which results store them.
STATUSES: tuple[Status, ...] = ("ok", "wrong", "failed", "skipped")
OK, SKIPPED = STATUSES.index("ok"), STATUSES.index("skipped")
# The rows of `Timeline.columns`.
POSITION, EPOCH, STATUS, RUNS, SOURCE = range(5)

Ints = NDArray[np.int32]


@dataclass(eq=False, slots=True)
class Timeline(Sequence[Point]):
    # NaN where a point is not ok or has no value.
    values: NDArray[np.float64]
    # NaN where it is not known.
    spreads: NDArray[np.float64]
    # For each point its position, a number for its epoch, the index of its status in STATUSES,
    # how many values it has, and the number by which `point_at` knows it.
    columns: Ints
    point_at: Callable[[int], Point]

    @classmethod
    def of(cls, points: Sequence[Point]) -> "Timeline":
        if isinstance(points, Timeline):
            return points
        epochs: dict[str, int] = {}
        rows = [
            (
                point.position,
                epochs.setdefault(point.epoch, len(epochs)),
                STATUSES.index(point.status),
                len(point.values),
                index,
            )
            for index, point in enumerate(points)
        ]
        values = [point.value if point.status == "ok" else math.nan for point in points]
        columns = np.array(rows, np.int32).reshape(-1, SOURCE + 1).T
        spreads = np.array([point.spread for point in points], np.float64)
        return cls(np.array(values, np.float64), spreads, columns, points.__getitem__)

    @property
    def positions(self) -> Ints:
        positions: Ints = self.columns[POSITION]
        return positions

    @property
    def epochs(self) -> Ints:
        epochs: Ints = self.columns[EPOCH]
        return epochs

    @property
    def statuses(self) -> Ints:
        statuses: Ints = self.columns[STATUS]
        return statuses

    @property
    def runs(self) -> Ints:
        runs: Ints = self.columns[RUNS]
        return runs

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Point]:
        return map(self.point_at, self.columns[SOURCE].tolist())

    @overload
    def __getitem__(self, index: int) -> Point: ...

    @overload
    def __getitem__(self, index: slice) -> "Timeline": ...

    def __getitem__(self, index: int | slice) -> "Point | Timeline":
        if isinstance(index, slice):
            return Timeline(
                self.values[index], self.spreads[index], self.columns[:, index], self.point_at
            )
        return self.point_at(self.columns.item(SOURCE, index))

    def take(self, indices: Sequence[int] | NDArray[np.intp]) -> "Timeline":
        values, spreads = self.values.take(indices), self.spreads.take(indices)
        return Timeline(values, spreads, self.columns.take(indices, 1), self.point_at)

    def where(self, is_kept: NDArray[np.bool_]) -> "Timeline":
        return self if is_kept.all() else self.take(is_kept.nonzero()[0])

    def skipping(self, is_skipped: NDArray[np.bool_]) -> "Timeline":
        """The same, as if the case had been skipped at these points."""
        if not is_skipped.any():
            return self
        columns, sources = self.columns.copy(), set(self.columns[SOURCE, is_skipped].tolist())
        columns[STATUS, is_skipped], columns[RUNS, is_skipped] = SKIPPED, 0

        def point_at(source: int) -> Point:
            point = self.point_at(source)
            if source not in sources:
                return point
            return point._replace(status="skipped", value=math.nan, values=())

        values = np.where(is_skipped, np.nan, self.values)
        return replace(self, values=values, columns=columns, point_at=point_at)
