"""Outputs whose memory cannot still hold a right answer that other code wrote there."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from opwatch_agent.bench import arrays

# A view that repeats its elements refuses to be filled.
_UNFILLABLE = (RuntimeError, TypeError, ValueError)


def by_address(output: object) -> dict[int, Any]:
    """The parts of an output that can be written to, by where their memory starts."""
    return {start: part for _, part in arrays.parts(output) if (start := arrays.address(part))}


def poison_fresh_memory(call: Callable[[], object]) -> dict[int, Any]:
    """Poison the memory that the next call will allocate. Returns the buffers that calls reuse.

    An allocator hands out what was freed last, so two outputs are poisoned and freed. A part that
    comes back at the same address is the benchmark's own buffer or input, and is left alone.
    """
    first, second = by_address(call()), by_address(call())
    for start in first.keys() ^ second.keys():
        with contextlib.suppress(*_UNFILLABLE):
            arrays.poison((first | second)[start])
    return {start: part for start, part in first.items() if start in second}


@contextlib.contextmanager
def poisoned(buffer: Any) -> Iterator[None]:
    """Poison a benchmark's own buffer for a while. It may be an input, so it is restored."""
    saved = arrays.contents(buffer)
    with contextlib.suppress(*_UNFILLABLE):
        # What cannot be restored must not be poisoned.
        arrays.restore(buffer, saved)
        arrays.poison(buffer)
    try:
        yield
    finally:
        with contextlib.suppress(*_UNFILLABLE):
            arrays.restore(buffer, saved)
