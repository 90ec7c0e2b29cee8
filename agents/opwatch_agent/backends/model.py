"""What a backend is made of."""

import importlib
import importlib.util
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from opwatch_agent.host import limits
from opwatch_agent.host.processor import Slot as Slot
from opwatch_agent.host.processor import host_cpu
from opwatch_agent.suites import Case, Facts, Options, Output, Suite


class UnsupportedError(Exception):
    """The device cannot run this case, which is then `skipped` with this message."""


@dataclass(frozen=True)
class Extra:
    """One more result of a case, such as its compile time."""

    metric: str
    unit: str
    samples: Sequence[float]


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """A case that is ready to be timed: allocated, filled and compiled."""

    run: Callable[[int], float]
    """Makes that many calls, waits for them, and returns the seconds that they took together."""
    output: Output
    reset: Callable[[int], None] | None = None
    """Runs off the clock before each `run`, given the repetition: sets a seed, restores a state."""
    one_call: bool = False
    """A sample must be a single call, as when a call changes its own input."""
    details: Facts = field(default_factory=dict)
    """Read after the last sample, so `run` may add to it."""
    extras: Sequence[Extra] = ()


class Backend:
    """One device, opened in a child process for a run of cases.

    The kernels of a suite are in the module of that name in the backend's package. It has
    `prepare(backend, case) -> Kernel`, and may have `cases(backend, case) -> list[Case]`.
    A backend in a single file overrides `supports` and `prepare` instead.
    """

    name: ClassVar[str]
    option_model: ClassVar[type[BaseModel] | None] = None
    """The options that this backend takes beside the built-in ones."""

    def __init__(self, slot: Slot, options: Options, lib: Path | None = None) -> None:
        self.slot = slot
        self.options = options
        self.lib = lib

    @classmethod
    def slots(cls, lib: Path | None = None) -> list[Slot]:
        """The devices on offer. Raises AgentError to say what is missing and how to get it."""
        return [host_cpu()]

    @classmethod
    def supports(cls, suite: Suite) -> bool:
        return cls._kernels(suite) is not None

    def cases(self, suite: Suite, case: Case) -> Sequence[Case]:
        """What to measure for one of the suite's cases: itself, or copies with other params."""
        module = self._kernels(suite)
        vary = getattr(importlib.import_module(module), "cases", None) if module else None
        # A plug-in in one file has the suite's own `cases` beside its `prepare`.
        return vary(self, case) if vary and vary is not suite.cases else [case]

    def prepare(self, suite: Suite, case: Case) -> Kernel:
        module = self._kernels(suite)
        if module is None:
            raise UnsupportedError(f"{self.name} has no kernels for {suite.name}")
        kernel: Kernel = importlib.import_module(module).prepare(self, case)
        return kernel

    def reported_name(self) -> str:
        """The results' `backend`, which says what really ran: "ggml-cuda"."""
        return self.name

    def environment(self) -> Facts:
        """Facts to add to the host's. `driver` and `toolkit` start an epoch when they change."""
        return {}

    def libraries(self) -> Sequence[Path]:
        """The files under test that were loaded, which go into the build's hash."""
        return ()

    def free_memory(self) -> int:
        """How many bytes a case may take."""
        return limits.free_memory()

    @classmethod
    def _kernels(cls, suite: Suite) -> str | None:
        if cls.name in suite.kernels:
            return suite.kernels[cls.name]
        # A subclass of another backend keeps that one's kernels.
        for ancestor in cls.__mro__[: cls.__mro__.index(Backend)]:
            package = getattr(sys.modules.get(ancestor.__module__), "__package__", None)
            if package and importlib.util.find_spec(module := f"{package}.{suite.name}"):
                return module
        return None


@dataclass(frozen=True)
class ArrayOutput(Output):
    """An output in the host's memory."""

    array: NDArray[Any]

    def __post_init__(self) -> None:
        if not self.array.flags.c_contiguous:
            raise ValueError("an output must be contiguous")

    @property
    def size(self) -> int:
        return self.array.size

    def fill(self, byte: int) -> None:
        self.array.reshape(-1).view(np.uint8).fill(byte)

    def read(self, start: int, count: int) -> NDArray[Any]:
        return self.array.reshape(-1)[start : start + count]


def host_clock(
    call: Callable[[], object], synchronise: Callable[[], object] = lambda: None
) -> Callable[[int], float]:
    """A kernel's `run`, for a device that has no clock of its own."""

    def run(calls: int) -> float:
        synchronise()
        started = time.perf_counter()
        for _ in range(calls):
            call()
        synchronise()
        return time.perf_counter() - started

    return run
