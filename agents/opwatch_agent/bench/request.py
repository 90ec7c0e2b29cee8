"""What the agent asks of the child process that measures one file of benchmarks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Request:
    file: str
    root: str
    """The checkout that is measured."""
    original: str | None = None
    """The checkout that `root` is a copy of, from which nothing may be imported."""
    device: str = "cpu"
    """The device as PyTorch names it."""
    cards: Sequence[str] = ()
    """The UUIDs of the device's cards."""
    only_with_device: bool = False
    """Whether to leave out the functions that have no `device` parameter."""
    patterns: Sequence[str] = ()
    reps: int | None = None
    cores: Sequence[int] = ()
    metrics: Sequence[str] = ()
    list_only: bool = False
    first: int = 0
    """How many cases earlier children have dealt with."""
