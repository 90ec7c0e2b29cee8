"""Counting what a function's instructions do, inside its loops and in all."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from opwatch_agent.explain.model import Function, Instruction

NEVER_RETURNS = re.compile(
    r"^[^(]*(?:assert|abort|panic|chk_fail|_throw|_Unwind_Resume|terminate)|^_?exit$"
)


class Figures:
    """Indexing gives a count or a resource. All are 0 for a function that is absent."""

    def __init__(self, function: Function | None, renamed: Mapping[str, str]) -> None:
        self.instructions = instructions = function.instructions if function else ()
        self.resources = dict(function.resources) if function else {}
        loops, looping = _loops(instructions)
        self.counts = _count(instructions) + Counter(loops=loops)
        self.in_loops = _count(looping)
        self.calls = _callees(instructions, renamed)
        self.calls_in_loops = set(_callees(looping, renamed))
        # The functions that it calls or hands on, under their new names.
        self.symbols = [
            step.symbol and renamed.get(step.symbol, step.symbol) for step in instructions
        ]

    def __getitem__(self, figure: str) -> int:
        return self.resources.get(figure, self.counts[figure])

    def as_dict(self, other: "Figures") -> dict[str, int]:
        """Its resources, and each count that is not 0 on both sides."""
        counted = sorted((self.counts | other.counts).keys())
        return self.resources | {figure: self.counts[figure] for figure in counted}


def _count(instructions: Sequence[Instruction]) -> Counter[str]:
    counts = Counter(instructions=len(instructions))
    for traits, count in Counter(step.traits for step in instructions).items():
        counts.update(dict.fromkeys(traits - {"exits"}, count))
    return counts


def _callees(instructions: Sequence[Instruction], renamed: Mapping[str, str]) -> Counter[str]:
    symbols = (step.symbol for step in instructions if step.symbol and "calls" in step.traits)
    return Counter(renamed.get(symbol, symbol) for symbol in symbols)


def _loops(instructions: Sequence[Instruction]) -> tuple[int, list[Instruction]]:
    """How many loops there are, and the instructions that can lead back to themselves.

    A backward branch alone does not tell, since compilers also use one to share an exit. This is
    Kosaraju's search for strongly connected components.
    """
    blocks = _blocks(instructions)
    heads, finished = set(), []
    predecessors: dict[int, list[int]] = {start: [] for start in blocks}
    seen: set[int] = set()
    for entry in blocks:
        path = {} if entry in seen else {entry: iter(blocks[entry].successors)}
        seen.add(entry)
        while path:
            start, successors = path.popitem()
            if (following := next(successors, None)) is None:
                finished.append(start)
                continue
            path[start] = successors
            predecessors[following].append(start)
            if following in path:
                heads.add(following)
            elif following not in seen:
                seen.add(following)
                path[following] = iter(blocks[following].successors)
    looping: list[Instruction] = []
    for root in reversed(finished):
        component = [root] if root in seen else []
        seen.discard(root)
        for start in component:
            component += seen.intersection(predecessors[start])
            seen.difference_update(predecessors[start])
        for start in component if root in heads else ():
            looping += instructions[start : blocks[start].end]
    return len(heads), looping


class _Block(NamedTuple):
    end: int
    successors: list[int]


def _blocks(instructions: Sequence[Instruction]) -> dict[int, _Block]:
    """The runs of instructions without a branch, by the index of the first."""
    stops = {
        index
        for index, step in enumerate(instructions)
        if "exits" in step.traits
        or (step.symbol and "calls" in step.traits and NEVER_RETURNS.search(step.symbol))
    }
    targets = {
        index: step.target for index, step in enumerate(instructions) if step.target is not None
    }
    total = len(instructions)
    edges = sorted({0, total, *targets.values(), *(index + 1 for index in (*stops, *targets))})
    blocks = {}
    for start, end in pairwise(edges):
        successors = (total if end - 1 in stops else end, targets.get(end - 1, total))
        blocks[start] = _Block(end, [index for index in successors if index < total])
    return blocks
