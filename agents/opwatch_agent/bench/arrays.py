"""Reading whatever a call returns: tensors and arrays of any library, buffers, lists, numbers.

A library that made a value is in `sys.modules` already, so none of them is required.
"""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import importlib
import math
import numbers
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

# The methods that wait for JAX's arrays, for events and streams, and for OpenCL's events.
_WAITING_METHODS = ("block_until_ready", "synchronize", "wait")
_BUFFER_TYPES = {"e": "float16", "f": "float32", "d": "float64"}
_UNLIKELY_BYTE = 0x5A


@dataclass(frozen=True)
class Array:
    shape: tuple[int, ...]
    dtype: str
    """Such as "float16", "complex64" or "int64"."""
    values: Any
    """The elements in row-major order, as a flat torch tensor, NumPy array or list."""

    def copy(self) -> Array:
        copied = self.values.clone() if is_tensor(self.values) else self.values.copy()
        return Array(self.shape, self.dtype, copied)


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def waiting_method(value: object) -> Callable[[], object] | None:
    """What waits for a value that is still being computed, if it is of such a kind."""
    methods = (getattr(value, name, None) for name in _WAITING_METHODS)
    return next(filter(callable, methods), None)


def parts(value: Any, place: str = "") -> Iterator[tuple[str, Any]]:
    """The arrays and other values in nested tuples, lists, dicts and dataclasses, with places."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from parts(inner, f"{place}[{key!r}]")
    elif isinstance(value, (list, tuple)) and _shape_of_numbers(value) is None:
        for index, inner in enumerate(value):
            yield from parts(inner, f"{place}[{index}]")
    elif dataclasses.is_dataclass(value) and not _is_array_like(value):
        for field in dataclasses.fields(value):
            yield from parts(getattr(value, field.name), f"{place}.{field.name}")
    else:
        yield place, value


def as_array(value: Any) -> Array | None:
    """The value's numbers, which may share its memory. None if it is not made of numbers."""
    if is_tensor(value):
        tensor = value.detach()
        tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
        return Array(tuple(tensor.shape), str(tensor.dtype).split(".")[-1], tensor.reshape(-1))
    # The methods of Numba's device arrays, of CuPy's and PyOpenCL's, and of sparse matrices.
    for to_host in ("copy_to_host", "get", "toarray"):
        # A method of that name that needs an argument, as a pandas series has, is another one.
        with contextlib.suppress(AttributeError, TypeError):
            value = getattr(value, to_host)() if hasattr(value, "dtype") else value
    if hasattr(value, "__array__"):
        array = importlib.import_module("numpy").asarray(value)
        if array.dtype.kind not in "OSUMm" and not array.dtype.names:
            return Array(array.shape, array.dtype.name, array.reshape(-1))
    with contextlib.suppress(TypeError, ValueError):
        return _from_buffer(memoryview(value))
    listed = as_plain(value)
    if (shape := _shape_of_numbers(listed)) is None:
        return None
    flat = [listed]
    for _ in shape:
        flat = [item for row in flat for item in row]
    inexact = not all(isinstance(item, numbers.Integral) for item in flat)
    dtype = "complex128" if any(isinstance(item, complex) for item in flat) else "float64"
    if inexact and hasattr(flat[0], "dtype"):
        dtype = str(flat[0].dtype)
    return Array(shape, dtype if inexact else "int64", flat)


def as_plain(value: Any) -> Any:
    """An array or another sequence as a list, which `==` compares as a whole."""
    if hasattr(value, "tolist"):
        return value.tolist()
    is_sequence = isinstance(value, Sequence) and not isinstance(value, (str, bytes))
    return list(value) if is_sequence else value


def address(value: Any) -> int | None:
    """Where an array's memory starts, if the array can be written to."""
    if is_tensor(value):
        plain = value.layout == sys.modules["torch"].strided and not value.is_quantized
        return int(value.data_ptr()) if plain else None
    for name in ("__cuda_array_interface__", "__array_interface__"):
        if hasattr(value, "fill") and (interface := getattr(value, name, None)):
            start, read_only = interface["data"]
            return None if read_only else int(start)
    with contextlib.suppress(BufferError, TypeError, ValueError):
        return ctypes.addressof(ctypes.c_char.from_buffer(value))
    return None


def poison(value: Any) -> None:
    """Fill an array that has an `address` with NaN, or with an unlikely integer."""
    if hasattr(value, "dtype"):
        inexact = "float" in str(value.dtype) or "complex" in str(value.dtype)
        restore(value, math.nan if inexact else _UNLIKELY_BYTE)
    else:
        view = memoryview(value)
        # With every bit set, a float of any width is NaN.
        byte = 0xFF if view.format[-1] in _BUFFER_TYPES else _UNLIKELY_BYTE
        restore(value, bytes([byte]) * view.nbytes)


def contents(value: Any) -> Any:
    """A copy of what an array that has an `address` holds, for `restore`."""
    if is_tensor(value):
        return value.detach().clone()
    return value.copy() if hasattr(value, "dtype") else bytes(memoryview(value))


def restore(value: Any, saved: Any) -> None:
    if is_tensor(value):
        with sys.modules["torch"].inference_mode():
            value.detach()[...] = saved
    elif hasattr(value, "dtype"):
        value[...] = saved
    else:
        memoryview(value).cast("B")[:] = saved


def _is_array_like(value: object) -> bool:
    return hasattr(value, "__array__") or hasattr(value, "tolist") or bool(waiting_method(value))


def _from_buffer(view: memoryview) -> Array:
    # ctypes writes its formats with a byte order, which `cast` refuses.
    code: Any = view.format.lstrip("@=<")
    values = memoryview(view.tobytes()).cast(code).tolist()
    return Array(view.shape or (), _BUFFER_TYPES.get(code, "int64"), values)


def _shape_of_numbers(value: object) -> tuple[int, ...] | None:
    """The shape of a number or of regular nested lists of numbers, and None for anything else."""
    if isinstance(value, numbers.Number):
        return ()
    if not isinstance(value, (list, tuple)):
        return None
    if all(issubclass(kind, numbers.Number) for kind in set(map(type, value))):
        return (len(value),)
    # The members of a tuple are usually separate outputs, each with its own type and scale.
    if isinstance(value, tuple) and not isinstance(value[0], tuple):
        return None
    first, *others = set(map(_shape_of_numbers, value))
    return None if others or first is None else (len(value), *first)
