"""`benchmark`, `Work` and `Skip`: how a file declares what to measure."""

from __future__ import annotations

import math
import numbers
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, overload

DEFAULT_BACKEND = "python"

_Function = TypeVar("_Function", bound=Callable[..., "Work"])


class Skip(Exception):
    """Raise it, with the reason, to skip a case. At the top of a file it skips the whole file."""


@dataclass(frozen=True)
class Work:
    """What a benchmark's function returns, once it has made its inputs."""

    call: Callable[[], Any]
    """The code that is timed. It returns its output."""
    expect: Any = None
    """A function that returns the right output, or that output itself."""
    against: Mapping[str, Callable[[], Any]] = field(default_factory=dict)
    """Rivals by the name of their backend. They are timed in turns with `call`, and checked."""
    bytes: float | None = None
    """How many bytes one call must move."""
    operations: float | None = None
    """How many operations one call must do."""
    rtol: float | None = None
    """The relative tolerance. The default follows the data type."""
    atol: float | None = None
    """The absolute tolerance. The default is `rtol` times a typical expected value."""
    flush_cache: bool = False
    """Whether the device's cache is emptied before every call."""
    reset: Callable[[], object] | None = None
    """Runs off the clock before every call, to restore an input that the call overwrites."""
    synchronize: Callable[[], object] | None = None
    """Waits for a device or a queue that the agent cannot find through the output."""

    def __post_init__(self) -> None:
        if not isinstance(self.against, Mapping) or not all(map(_is_name, self.against)):
            raise TypeError('`against` maps names to functions, as in {"torch": lambda: ...}')
        functions = {"call": self.call, **{f"against[{k!r}]": f for k, f in self.against.items()}}
        for name in ("reset", "synchronize"):
            if getattr(self, name) is not None:
                functions[name] = getattr(self, name)
        for name, function in functions.items():
            if not callable(function):
                raise TypeError(
                    f"`{name}` must be a function, such as `lambda: kernel(x)`, "
                    f"and this is a {type(function).__name__}"
                )
        for name in ("bytes", "operations", "rtol", "atol"):
            value = getattr(self, name)
            if value is not None and not _is_amount(value):
                raise ValueError(f"`{name}` must be a finite number of 0 or more, not {value!r}")


@dataclass(frozen=True)
class Declaration:
    """One use of `benchmark`."""

    function: Callable[..., Work]
    backend: str
    grid: Mapping[str, object]
    file: str | None
    """The file that was being imported, which a helper that makes benchmarks need not be in."""


DECLARED: list[Declaration] = []


@overload
def benchmark(function: _Function, /) -> _Function: ...
@overload
def benchmark(
    *, backend: str = DEFAULT_BACKEND, **grid: object
) -> Callable[[_Function], _Function]: ...
def benchmark(function: Any = None, /, *, backend: str = DEFAULT_BACKEND, **grid: object) -> Any:
    """Declare a function as a benchmark, with one case for each combination of the grid's values.

    A keyword takes a list of values, a single value, or a dict from labels to values. The function
    gets them as arguments, and `device` too if it has that parameter. It is not timed itself.
    """
    if not _is_name(backend):
        raise TypeError(f"`backend` must be one name, not {backend!r}. Rivals go in `against`.")

    def declare(function: _Function) -> _Function:
        if not callable(function):
            raise TypeError("`benchmark` takes its grid as keywords, as in @benchmark(n=[1, 2])")
        DECLARED.append(Declaration(function, backend, grid, _file_being_imported()))
        return function

    return declare if function is None else declare(function)


def _file_being_imported() -> str | None:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame.f_globals.get("__file__")


def _is_name(name: object) -> bool:
    return isinstance(name, str) and name.isprintable() and bool(name.strip())


def _is_amount(value: Any) -> bool:
    return isinstance(value, numbers.Real) and 0 <= float(value) < math.inf
