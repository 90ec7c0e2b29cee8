"""Comparing a call's output with the expected one."""

from __future__ import annotations

import math
import random
import reprlib
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from opwatch_agent.bench.arrays import Array, as_array, as_plain, is_tensor, parts

# By data type: the relative tolerance, and the step between the smallest values. The tolerances
# are a few roundings of the narrow types, and allow the wide ones a sum of thousands of terms.
_PRECISION = {
    "float8_e5m2": (0.25, 2.0**-16),
    "float8": (0.125, 2.0**-9),
    "bfloat16": (3e-2, 0.0),
    "float16": (4e-3, 2.0**-24),
    "complex32": (4e-3, 2.0**-24),
    "float32": (5e-5, 0.0),
    "complex64": (5e-5, 0.0),
    "float": (1e-8, 0.0),
    "complex": (1e-8, 0.0),
}
_COMPARED_AT_ONCE = 1 << 18
_SAMPLED_FOR_SCALE = 1000


@dataclass(frozen=True)
class _Tolerance:
    rtol: float
    atol: float


class Reference:
    """A copy of the expected output, which no later call can change."""

    def __init__(self, expected: object, rtol: float | None, atol: float | None) -> None:
        self._rtol, self._atol = rtol, atol
        self._parts: dict[str, object] = {}
        for place, part in parts(expected):
            array = as_array(part)
            self._parts[place] = array.copy() if array else as_plain(part)

    def difference(self, output: object) -> str | None:
        """What is wrong with the output, or None if it is right."""
        if output is None:
            return "the call returned None. It must return its output, so that it can be checked."
        actual = dict(parts(output))
        if actual.keys() != self._parts.keys():
            return f"the call returned {_listed(actual)}, and `expect` {_listed(self._parts)}"
        differences = (
            self._part_difference(f"output{place}", actual[place], expected)
            for place, expected in self._parts.items()
        )
        return next(filter(None, differences), None)

    def _part_difference(self, place: str, part: object, expected: object) -> str | None:
        actual = as_array(part)
        if not (actual and isinstance(expected, Array)):
            if not (actual or isinstance(expected, Array)) and as_plain(part) == expected:
                return None
            return f"{place} is {_described(actual or part)}, not {_described(expected)}"
        if actual.shape != expected.shape and {len(actual.values), len(expected.values)} != {1}:
            return f"{place} has the shape {actual.shape}, not {expected.shape}"
        tolerance = self._tolerance(actual, expected)
        count, _, worst = _compare(actual, expected, tolerance)
        if not count:
            return None
        got, wanted = (_number(array.values[worst]) for array in (actual, expected))
        limits = f"rtol={tolerance.rtol:g} and atol={tolerance.atol:.2g}"
        rule = f"differ beyond {limits}" if tolerance.rtol or tolerance.atol else "differ"
        return (
            f"{place}{_index(worst, actual.shape)} is {got}, not {wanted}. "
            f"It is the worst of {count:,} of {len(actual.values):,} elements that {rule}."
        )

    def _tolerance(self, actual: Array, expected: Array) -> _Tolerance:
        """The default follows the coarser type, and the scale of the expected values.

        A fixed `atol` would pass any output whose values are all small, as a wide softmax's are.
        """
        rtol, step = max(_precision(actual.dtype), _precision(expected.dtype))
        rtol = rtol if self._rtol is None else float(self._rtol)
        if self._atol is not None:
            return _Tolerance(rtol, float(self._atol))
        return _Tolerance(rtol, max(rtol * _typical_size(expected), step) if rtol else 0.0)


def _precision(dtype: str) -> tuple[float, float]:
    return next((pair for name, pair in _PRECISION.items() if dtype.startswith(name)), (0.0, 0.0))


def _typical_size(array: Array) -> float:
    """The median of the distinct sizes that are finite and not zero.

    A mask's filler, such as -1e9, counts once. As the median it would let any other element pass.
    """
    count = len(array.values)
    chosen = random.Random(count).sample(range(count), min(count, _SAMPLED_FOR_SCALE))
    if isinstance(array.values, list):
        values = [array.values[index] for index in chosen]
    else:
        values = array.values[chosen].tolist()
    sizes = {float(size) for size in map(abs, values) if 0 < size < math.inf}
    return statistics.median_low(sizes) if sizes else 1.0


def _compare(actual: Array, expected: Array, tolerance: _Tolerance) -> tuple[int, float, int]:
    """How many elements are not close, and the excess and the index of the worst of them."""
    listed = isinstance(actual.values, list) and isinstance(expected.values, list)
    findings = list((_in_lists if listed else _in_arrays)(actual, expected, tolerance))
    _, excess, index = max(findings, key=lambda finding: finding[1], default=(0, 0.0, 0))
    return sum(finding[0] for finding in findings), excess, index


def _in_lists(
    actual: Array, expected: Array, tolerance: _Tolerance
) -> Iterator[tuple[int, float, int]]:
    for index, (got, wanted) in enumerate(zip(actual.values, expected.values)):
        if got != wanted:
            excess = float(abs(got - wanted)) - tolerance.rtol * float(abs(wanted)) - tolerance.atol
            if not excess <= 0:
                yield 1, math.inf if math.isnan(excess) else excess, index


def _in_arrays(
    actual: Array, expected: Array, tolerance: _Tolerance
) -> Iterator[tuple[int, float, int]]:
    """Compares a stretch at a time, with torch if either is a tensor and otherwise with NumPy."""
    tensor = next((a.values for a in (actual, expected) if is_tensor(a.values)), None)
    library = sys.modules["numpy" if tensor is None else "torch"]
    dtypes = actual.dtype, expected.dtype
    real = "complex128" if any("complex" in dtype for dtype in dtypes) else "float64"
    # A float64 cannot tell large integers apart.
    wide = real if any(_precision(dtype)[0] for dtype in dtypes) else "int64"

    def widened(values: Any, dtype: str) -> Any:
        if tensor is None:
            return library.asarray(values).astype(dtype)
        # Some accelerators have no 64-bit floats.
        device = tensor.device if tensor.is_cuda else "cpu"
        if is_tensor(values):
            return values.to(device).to(getattr(library, dtype))
        values = values if isinstance(values, list) else values.astype(dtype)
        return library.tensor(values, dtype=getattr(library, dtype), device=device)

    for start in range(0, len(actual.values), _COMPARED_AT_ONCE):
        stretch = slice(start, start + _COMPARED_AT_ONCE)
        got, wanted = widened(actual.values[stretch], wide), widened(expected.values[stretch], wide)
        unequal = got != wanted
        if not unequal.any():
            continue
        error = abs(widened(got - wanted, real))
        excess = error - tolerance.rtol * abs(widened(wanted, real)) - tolerance.atol
        wrong = unequal & ~(excess <= 0)
        if count := int(wrong.sum()):
            excess[library.isnan(excess)] = math.inf
            excess[~wrong] = -math.inf
            worst = int(excess.argmax())
            yield count, float(excess[worst]), start + worst


def _index(flat: int, shape: tuple[int, ...]) -> str:
    index: list[int] = []
    for length in reversed(shape):
        flat, position = divmod(flat, length)
        index.insert(0, position)
    return str(index) if index else ""


def _number(element: Any) -> str:
    value = element.item() if hasattr(element, "item") else element
    return f"{value:.10g}" if isinstance(value, (float, complex)) else str(value)


def _described(value: object) -> str:
    return f"an array of shape {value.shape}" if isinstance(value, Array) else reprlib.repr(value)


def _listed(places: dict[str, Any]) -> str:
    shown = [f"output{place}" for place in places]
    if shown == ["output"]:
        return "one value"
    return f"{len(shown):,} values ({', '.join(shown[:5])}{', ...' if shown[5:] else ''})"
