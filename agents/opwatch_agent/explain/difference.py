"""Pairing the functions of two builds, and telling which of them differ."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from typing import Literal, NamedTuple

from opwatch_agent.explain.artifacts import FilePair
from opwatch_agent.explain.figures import Figures
from opwatch_agent.explain.model import Function, Instruction
from opwatch_agent.explain.names import plain_name


class Located(NamedTuple):
    file: str
    function: Function


@dataclass(eq=False)
class FunctionPair:
    """A side is None where that build has no such function."""

    file: str
    before: Function | None
    after: Function | None
    # New names by old, of the functions that were only renamed.
    renamed: Mapping[str, str] = field(default_factory=dict)

    @property
    def function(self) -> Function:
        function = self.after or self.before
        assert function
        return function

    @property
    def change(self) -> Literal["changed", "added", "removed"]:
        return "added" if not self.before else "removed" if not self.after else "changed"

    @cached_property
    def old(self) -> Figures:
        return Figures(self.before, self.renamed)

    @cached_property
    def new(self) -> Figures:
        return Figures(self.after, {})


@dataclass(frozen=True)
class Difference:
    files: list[FilePair]
    changed: list[FunctionPair]
    unchanged: list[FunctionPair]


def compare(files: list[FilePair]) -> Difference:
    old = [
        Located(file.name, function)
        for file in files
        if file.before
        for function in file.before.functions
    ]
    new = [
        Located(file.name, function)
        for file in files
        if file.after
        for function in file.after.functions
    ]
    matching = _Matching(old, new)
    # Static functions may share a name, so those with equal code find each other first.
    matching.match(
        lambda file, function: (file, function.is_named and function.name), namesakes_by_code=True
    )
    # Then those that moved to another file, were renamed, or have other parameters.
    matching.match(lambda _, function: function.name if function.is_named else function)
    matching.match(lambda _, function: _outline(function) or function)
    matching.match(lambda file, function: (file, plain_name(function.name)), only_unique=True)
    renamed = {
        before.function.name: after.function.name
        for before, after in matching.pairs
        if before.function.name != after.function.name
    }
    difference = Difference(files, [], [])
    for before, after in matching.pairs:
        pair = FunctionPair(after.file, before.function, after.function, renamed)
        same = is_same(before.function, after.function, renamed)
        (difference.unchanged if same else difference.changed).append(pair)
    difference.changed.extend(FunctionPair(file, None, function) for file, function in matching.new)
    difference.changed.extend(FunctionPair(file, function, None) for file, function in matching.old)
    return difference


def is_same(before: Function, after: Function, renamed: Mapping[str, str]) -> bool:
    if before.resources != after.resources:
        return False
    if before is after or (before.digest and before.digest == after.digest):
        return True
    old, new = before.instructions, after.instructions
    if before.digest and not (old and new):
        # Their bytes differ, and no tool is at hand to tell how.
        return False
    return old == new or (
        len(old) == len(new)
        and all(
            _is_same_step(first, second, renamed) for first, second in zip(old, new, strict=True)
        )
        and _data_flow(old) == _data_flow(new)
    )


def _is_same_step(before: Instruction, after: Instruction, renamed: Mapping[str, str]) -> bool:
    return (before.shape, before.target) == (after.shape, after.target) and after.symbol in (
        before.symbol,
        renamed.get(before.symbol or "", before.symbol),
    )


def _data_flow(instructions: Sequence[Instruction]) -> list[list[int]]:
    """Which earlier instructions of its block feed each one, whatever the registers are called."""
    targets = {instruction.target for instruction in instructions}
    writers: dict[str, int] = {}
    flow = []
    for index, instruction in enumerate(instructions):
        if index in targets:
            writers = {}
        clears = "xor" in instruction.shape and len(set(instruction.reads)) == 1
        flow.append([] if clears else sorted(writers.get(name, -1) for name in instruction.reads))
        writers |= dict.fromkeys(instruction.writes, index)
        if instruction.traits & {"branches", "calls", "exits"}:
            writers = {}
    return flow


def _outline(function: Function) -> tuple[str, ...]:
    return tuple(instruction.shape for instruction in function.instructions)


class _Matching:
    """The pairs so far, and the functions that are still without a partner."""

    def __init__(self, old: list[Located], new: list[Located]) -> None:
        self.old, self.new = old, new
        self.pairs: list[tuple[Located, Located]] = []

    def match(
        self,
        key: Callable[[str, Function], Hashable],
        *,
        namesakes_by_code: bool = False,
        only_unique: bool = False,
    ) -> None:
        """Pair, in order, the functions of one architecture that have the same key."""
        if not self.old or not self.new:
            return
        old_groups, new_groups = _grouped(self.old, key), _grouped(self.new, key)
        self.old, self.new = [], []
        for group in old_groups | new_groups:
            old, new = old_groups.get(group, []), new_groups.get(group, [])
            several = len(old) > 1 or len(new) > 1
            if several and only_unique:
                self.old += old
                self.new += new
                continue
            if several and namesakes_by_code:
                namesakes = _Matching(old, new)
                namesakes.match(lambda _, function: function.digest or _calls_and_outline(function))
                namesakes.match(lambda _, function: _outline(function))
                self.pairs += namesakes.pairs
                old, new = namesakes.old, namesakes.new
                if len(old) != len(new) and not (old or new)[0].function.is_named:
                    # Some came or went, so their order no longer tells which is which.
                    self.old += old
                    self.new += new
                    continue
            for before, after in zip_longest(old, new):
                if before and after:
                    self.pairs.append((before, after))
                else:
                    (self.old if before else self.new).append(before or after)


def _calls_and_outline(function: Function) -> Hashable:
    return tuple((step.shape, step.symbol, step.target) for step in function.instructions)


def _grouped(
    functions: Iterable[Located], key: Callable[[str, Function], Hashable]
) -> dict[Hashable, list[Located]]:
    groups: dict[Hashable, list[Located]] = defaultdict(list)
    for located in functions:
        groups[located.function.arch, key(*located)].append(located)
    return groups
