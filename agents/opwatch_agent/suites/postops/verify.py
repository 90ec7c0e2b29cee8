"""Checks a chain's output against the reference."""

import numpy as np

from opwatch_agent.suites.checks import WrongOutputError, expect_close, sample
from opwatch_agent.suites.model import Case, Output
from opwatch_agent.suites.postops.case import Postops, described
from opwatch_agent.suites.postops.dtypes import RANGES, decode
from opwatch_agent.suites.postops.layouts import AXES, Coordinates, Indices, Tensor
from opwatch_agent.suites.postops.reference import Estimate, Values, evaluate

_ROW = 256
_F32_TOLERANCE = 1e-5
# The bits after the point, and the least and the greatest exponent.
_NARROW_FLOATS = {"f16": (10, -14, 15), "bf16": (7, -126, 127)}


def check(case: Case, output: Output, repetition: int) -> None:
    case = described(case)
    dtype, count = case.output.dtype, case.output.count
    starts = [row * _ROW for row in sample(-(-count // _ROW))]
    rows = [np.arange(start, min(start + _ROW, count)) for start in starts]
    actual = decode(np.concatenate([output.read(int(row[0]), row.size) for row in rows]), dtype)
    values, doubt = expected(case, np.concatenate(rows))
    # What follows an overflow depends on the order of operations, so it is not compared.
    known = np.isfinite(doubt)
    if not (doubt[known] > 0).any():
        raise WrongOutputError("the chain overflows f32 everywhere, so it cannot be verified")
    actual = _saturated(np.where(known, actual, 0), dtype)
    values = _saturated(np.where(known, values, 0), dtype)
    allowed = np.where(doubt > 0, tolerance(Estimate(values, doubt), dtype), 0)
    for index, start in enumerate(starts):
        row = slice(index * _ROW, (index + 1) * _ROW)
        expect_close(actual[row], values[row], allowed[row], f"from element {start}")


def expected(case: Postops, offsets: Indices) -> Estimate:
    """The output at these offsets before it is rounded to its type. Padding is exactly zero."""

    def read(tensor: Tensor, at: Coordinates) -> Values:
        return decode(case.data(tensor, tensor.offsets(at)), tensor.dtype)

    at = case.output.coordinates(offsets)
    inside = np.all([at[axis] < case.output.size(axis) for axis in AXES], axis=0)
    estimate = evaluate(case.source, case.links, read, {axis: at[axis] * inside for axis in AXES})
    return Estimate(*(np.where(inside, part, 0) for part in estimate))


def tolerance(estimate: Estimate, dtype: str) -> Values:
    """The type's own tolerance, unless the chain magnifies f32's rounding beyond that."""
    values, doubt = estimate
    if dtype == "f32":
        return np.maximum(_F32_TOLERANCE * np.maximum(1, np.abs(values)), doubt)
    unit = np.ones_like(values)
    if dtype in _NARROW_FLOATS:
        bits, least, _ = _NARROW_FLOATS[dtype]
        unit = np.exp2(np.floor(np.log2(np.maximum(np.abs(values), 2.0**least))) - bits)
    return np.maximum(unit, unit / 2 + doubt)


def _saturated(values: Values, dtype: str) -> Values:
    if dtype in _NARROW_FLOATS:
        # Infinity counts as the step after the largest number.
        beyond = 2.0 ** (_NARROW_FLOATS[dtype][2] + 1)
        return np.clip(values, -beyond, beyond)
    return np.clip(values, *RANGES[dtype]) if dtype in RANGES else values
