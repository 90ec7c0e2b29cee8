"""What a reader makes of an artifact."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

CPU_ARCHES = ("x86-64", "aarch64")
# A local function of a stripped file is called this, followed by its address.
UNNAMED = "<unnamed at "


class UnreadableError(Exception):
    """An artifact cannot be compared. The message is a sentence but for its name."""


class Instruction(NamedTuple):
    text: str
    # The text without addresses and the names of registers, which are no change.
    shape: str
    # The figures that it counts towards, such as "loads" and "vector_256".
    traits: frozenset[str]
    # The registers that it writes and reads, each under one name whatever its width.
    writes: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()
    # The function that it calls, or whose address it takes.
    symbol: str | None = None
    # The index of the instruction that it branches to.
    target: int | None = None


@dataclass(eq=False)
class Function:
    name: str
    arch: str
    # Figures that do not come from counting instructions, such as "registers" and "stack".
    resources: Mapping[str, int]
    disassemble: Callable[[], Sequence[Instruction]]
    # Equal digests prove equal code, which spares disassembling it.
    digest: bytes | None = None
    # The names of the functions inlined into it, as far as debug information tells.
    inlined: Callable[[], Collection[str]] = tuple

    @property
    def is_named(self) -> bool:
        return not self.name.startswith(UNNAMED)

    @cached_property
    def instructions(self) -> Sequence[Instruction]:
        return self.disassemble()


class Variable(NamedTuple):
    size: int
    # The initial value, if it is a single number.
    value: str | None


@dataclass
class Code:
    """All that one artifact holds. Readers add to it, since one file may hold several kinds."""

    functions: list[Function] = field(default_factory=list)
    # Those that the code refers to.
    variables: dict[str, Variable] = field(default_factory=dict)
    libraries: set[str] = field(default_factory=set)
    compilers: set[str] = field(default_factory=set)
    # One set for each way in which a source file was compiled.
    flags: set[frozenset[str]] = field(default_factory=set)
    # Whether only exported names are read, because this file or its counterpart is stripped.
    exported_only: bool = False
    # Each completes a sentence that begins with the file's name.
    warnings: list[str] = field(default_factory=list)
