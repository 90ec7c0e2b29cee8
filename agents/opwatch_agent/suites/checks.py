"""Comparing a kernel's output with its reference."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


class WrongOutputError(Exception):
    """A kernel ran, and its output is not right."""


def sample(count: int, most: int = 64) -> list[int]:
    """Indices below `count` to check: the first, the last and a fixed scatter of the rest."""
    if count <= most:
        return list(range(count))
    between = np.random.default_rng(count).integers(1, count - 1, most - 2)
    return sorted({0, count - 1, *between.tolist()})


def expect_equal(actual: NDArray[Any], expected: NDArray[Any], where: str = "output") -> None:
    _expect(actual == expected, actual, expected, where)


def expect_close(
    actual: NDArray[Any], expected: NDArray[Any], tolerance: ArrayLike, where: str = "output"
) -> None:
    """The tolerance is absolute: one number, or one for each element. NaN is never close."""
    with np.errstate(invalid="ignore"):
        error = np.abs(actual.astype(np.float64) - expected)
    _expect((error <= tolerance) | (actual == expected), actual, expected, where)


def expect_relative_l2(
    actual: NDArray[Any], expected: NDArray[Any], tolerance: float, where: str = "output"
) -> None:
    reference = expected.astype(np.float64)
    error, size = np.linalg.norm(actual - reference), np.linalg.norm(reference)
    if not error <= tolerance * size:
        raise WrongOutputError(
            f"{where}: the error's L2 norm is {error:.3g} against the reference's {size:.3g}, "
            f"and the limit is {tolerance:g} of that"
        )


def _expect(
    right: NDArray[np.bool_], actual: NDArray[Any], expected: NDArray[Any], where: str
) -> None:
    wrong = np.flatnonzero(~right)
    if wrong.size:
        first = wrong[0]
        raise WrongOutputError(
            f"{where}: element {first} is {actual.flat[first]!s}, not {expected.flat[first]!s} "
            f"({wrong.size:,} of {right.size:,} differ)"
        )
