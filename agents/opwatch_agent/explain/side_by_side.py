"""A function's instructions in both builds, aligned line by line."""

from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest

from opwatch_agent.explain.difference import FunctionPair
from opwatch_agent.explain.figures import Figures
from opwatch_agent.explain.readers.syntax import ADDRESS
from opwatch_agent.wire.explanation import CodeLine
from opwatch_agent.wire.text import printable

# Alignment is quadratic, so it looks only this many lines ahead.
_WINDOW = 300
_CONTEXT = 8
_LONGEST_LINE = 160
_GAP = CodeLine(mark="gap")


def code_lines(pair: FunctionPair) -> Iterator[CodeLine]:
    """The lines that differ, with those around them."""
    (old_keys, old), (new_keys, new) = _listing(pair.old), _listing(pair.new)
    if old_keys == new_keys:
        # Only the registers or the branches' targets differ, so they are what to show.
        old_keys, new_keys = list(old), list(new)
    held: deque[CodeLine] = deque(maxlen=_CONTEXT)
    unchanged_run, trailing = 0, 0
    for same, first, second in _align(old_keys, new_keys):
        line = CodeLine(
            mark="same" if same else "changed",
            before=None if first is None else old[first],
            after=None if second is None else new[second],
        )
        if not same:
            yield from [_GAP] * (unchanged_run > _CONTEXT) + [*held, line]
            held.clear()
            unchanged_run, trailing = 0, _CONTEXT
        elif trailing:
            trailing -= 1
            yield line
        else:
            held.append(line)
            unchanged_run += 1
    if held:
        yield _GAP


def _listing(figures: Figures) -> tuple[list[Hashable], list[str]]:
    """What each line is aligned by, and its text. Branches lead to numbered labels."""
    targets = sorted({step.target for step in figures.instructions if step.target is not None})
    labels = {target: f".L{number}" for number, target in enumerate(targets, 1)}
    keys: list[Hashable] = []
    texts = []
    for index, instruction in enumerate(figures.instructions):
        if index in labels:
            keys.append("label")
            texts.append(f"{labels[index]}:")
        place = "…" if instruction.target is None else labels[instruction.target]
        keys.append((instruction.shape, figures.symbols[index]))
        texts.append("  " + printable(instruction.text.replace(ADDRESS, place))[:_LONGEST_LINE])
    return keys, texts


def _align(
    old: Sequence[Hashable], new: Sequence[Hashable]
) -> Iterator[tuple[bool, int | None, int | None]]:
    """For each row, whether its sides are equal, and their indices."""
    old_start = new_start = 0
    while old_start < len(old) or new_start < len(new):
        windows = old[old_start : old_start + _WINDOW], new[new_start : new_start + _WINDOW]
        last = max(len(old) - old_start, len(new) - new_start) <= _WINDOW
        opcodes = SequenceMatcher(None, *windows, autojunk=False).get_opcodes()
        for tag, old_from, old_to, new_from, new_to in opcodes:
            old_lines = range(old_start + old_from, old_start + old_to)
            new_lines = range(new_start + new_from, new_start + new_to)
            for first, second in zip_longest(old_lines, new_lines):
                yield tag == "equal", first, second
            # The second half is aligned again, with what follows it in view.
            if not last and max(old_to, new_to) >= _WINDOW // 2:
                break
        old_start, new_start = old_start + old_to, new_start + new_to
