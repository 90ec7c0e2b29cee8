"""Many short rows of numbers as one array, so that each NumPy call works on all of them.

No result for a row depends on the other rows, not even in its rounding.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]
Scalar = TypeVar("Scalar", bound=np.generic)


class Rows:
    """Where rows of these lengths, none of them 0, lie in a flat array."""

    def __init__(self, lengths: Indices) -> None:
        self.lengths = lengths
        self.stops: Indices = lengths.cumsum()
        self.starts: Indices = self.stops - lengths

    @classmethod
    def joining(cls, rows: Sequence[Values]) -> tuple["Rows", Values]:
        return cls(np.array([len(row) for row in rows])), np.concatenate(rows)

    @cached_property
    def columns(self) -> Indices:
        """Each number's index in its row."""
        return np.arange(self.stops[-1]) - self.repeat(self.starts)

    @cached_property
    def filled(self) -> Flags:
        """Which cells of a table that is as wide as the longest row hold a number."""
        filled: Flags = np.arange(self.lengths.max()) < self.lengths[:, None]
        return filled

    def repeat(self, by_row: NDArray[Scalar]) -> NDArray[Scalar]:
        """Give each number the entry of its row."""
        return by_row.repeat(self.lengths)

    def sum(self, flat: Values) -> Values:
        return np.add.reduceat(flat, self.starts)

    def count(self, flags: Flags) -> Indices:
        return np.add.reduceat(flags, self.starts, dtype=np.intp)

    def sum_of_neighbours(self, flat: Values) -> Values:
        """The sum of the products of consecutive numbers."""
        products = np.empty_like(flat)
        np.multiply(flat[1:], flat[:-1], out=products[1:])
        products[self.starts] = 0
        return self.sum(products)

    def table(self, flat: Values, filler: float) -> Values:
        table = np.full(self.filled.shape, filler, np.float64)
        table[self.filled] = flat
        return table

    def order_in_rows(self, order: Indices) -> Indices:
        """The indices that sort each row, given those that sort the whole flat array."""
        return order.take(self._owners.take(order).argsort(kind="stable"))

    @cached_property
    def _owners(self) -> NDArray[np.unsignedinteger]:
        """Each number's row, in so few bits that NumPy sorts them by radix, in linear time."""
        count = len(self.lengths)
        return self.repeat(np.arange(count, dtype=np.min_scalar_type(count)))

    def spaced(self, flat: Values, gap: int) -> tuple[Values, Indices]:
        """The rows with `gap` NaNs before, between and after them, and where each number went."""
        places = np.arange(len(flat)) + self.repeat(gap * np.arange(1, len(self.lengths) + 1))
        spaced = np.full(places[-1] + 1 + gap, np.nan)
        spaced[places] = flat
        return spaced, places

    def where(self, flags: Flags) -> list[list[int]]:
        """For each row, the indices in it of the flags that are set."""
        flagged = np.flatnonzero(flags)
        columns: list[Any] = self.columns[flagged].tolist()
        stops = flagged.searchsorted(self.stops).tolist()
        return [columns[start:stop] for start, stop in zip([0, *stops], stops, strict=False)]
