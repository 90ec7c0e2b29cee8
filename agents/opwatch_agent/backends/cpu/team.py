"""Runs compiled tasks on a team of pinned threads, timed in C."""

import ctypes
import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opwatch_agent.errors import AgentError
from opwatch_agent.suites import Facts

Argument = NDArray[Any] | int | float


class Step:
    """A TASK in a library, with its arguments.

    The task reads them as a struct of 8-byte fields: a pointer for an array, `int64_t` for an int
    and `double` for a float. What changes between calls goes in an array.
    """

    def __init__(self, library: Path, task: str, *arguments: Argument) -> None:
        self.library = library
        self.task = task
        self.arguments = arguments

    def packed(self) -> bytes:
        return b"".join(
            struct.pack("P", argument.ctypes.data)
            if isinstance(argument, np.ndarray)
            else struct.pack("d" if isinstance(argument, float) else "q", argument)
            for argument in self.arguments
        )


class Team:
    """One worker for each of `cores`. It notes in `details` whether they could be pinned."""

    def __init__(
        self, runtime: Path, steps: Sequence[Step], cores: Sequence[int], details: Facts
    ) -> None:
        self._run = ctypes.CDLL(str(runtime)).run_team
        self._details = details
        # The steps own the arrays that the packed arguments point to.
        self._steps = steps
        self._packed = [np.frombuffer(step.packed(), np.int64).copy() for step in steps]
        tasks = [getattr(ctypes.CDLL(str(step.library)), step.task) for step in steps]
        pointers = ctypes.c_void_p * len(steps)
        self._tasks = pointers(*(ctypes.cast(task, ctypes.c_void_p) for task in tasks))
        self._arguments = pointers(*(packed.ctypes.data for packed in self._packed))
        self._cores = (ctypes.c_int * len(cores))(*cores)

    def run(self, calls: int) -> float:
        seconds, workers = ctypes.c_double(), len(self._cores)
        pinning = (ctypes.c_int * workers)()
        work = (self._tasks, self._arguments, len(self._steps), calls)
        if error := self._run(*work, self._cores, pinning, workers, ctypes.byref(seconds)):
            raise AgentError(
                f"{workers} threads could not be started: {os.strerror(error)}",
                "Ask for fewer with --threads.",
            )
        failures = {core: error for core, error in zip(self._cores, pinning, strict=True) if error}
        self._details["pinned"] = not failures
        if failures:
            reason = os.strerror(next(iter(failures.values())))
            self._details["warning"] = (
                f"threads could not be pinned to core {', '.join(map(str, failures))}: {reason}"
            )
        return seconds.value
