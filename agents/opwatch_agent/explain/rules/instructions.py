"""Rules about a function's instructions, on any kind of processor."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from opwatch_agent.explain.difference import FunctionPair
from opwatch_agent.explain.figures import NEVER_RETURNS, Figures
from opwatch_agent.explain.names import identifier, plain_name, short_name
from opwatch_agent.explain.readers.syntax import NUMBER
from opwatch_agent.explain.rules.finding import (
    FAVOURABLE,
    Finding,
    count_phrase,
    listed,
    relative_change,
)
from opwatch_agent.wire.text import counted


class CountRule(NamedTuple):
    kind: str
    figure: str
    one: str
    weight: float
    more_is_worse: bool = True
    many: str = ""
    # A smaller difference in the count is not worth a clue.
    least: int = 1


COUNT_RULES = (
    CountRule("division", "divisions", "division", 8),
    CountRule("square_root", "square_roots", "square root", 7),
    CountRule("precision", "double_precision", "double-precision operation", 8.5),
    CountRule("precision", "extended_precision", "extended-precision operation", 9),
    CountRule(
        "atomics", "atomics", "atomic operation or fence", 8.5, many="atomic operations or fences"
    ),
    CountRule("barriers", "barriers", "barrier", 7),
    CountRule("system_calls", "system_calls", "system call", 8),
    CountRule("calls", "indirect_calls", "indirect call", 8.5),
    CountRule("gathers", "gathers", "gather or scatter", 6, many="gathers or scatters"),
    CountRule("tensor_cores", "tensor_core", "tensor-core instruction", 10, False),
    CountRule("load_kind", "async_copies", "asynchronous copy", 8, False, "asynchronous copies"),
    CountRule("load_kind", "volatile_loads", "volatile load", 7),
    CountRule(
        "load_kind",
        "generic_loads",
        "load from a generic address",
        5,
        True,
        "loads from generic addresses",
    ),
    CountRule(
        "store_width",
        "wide_stores",
        "store of 64 bits or more",
        5,
        False,
        "stores of 64 bits or more",
    ),
    CountRule("dot_products", "dot_products", "dot-product instruction", 7, False),
    CountRule("bit_counts", "bit_counts", "bit-counting instruction", 6, False),
    CountRule("special_functions", "special_functions", "special-function instruction", 6, False),
    CountRule("fma", "fused_multiply_adds", "fused multiply-add", 4.5, False),
    CountRule("prefetches", "prefetches", "prefetch", 5, False, "prefetches"),
    CountRule("streaming_stores", "streaming_stores", "streaming store", 5, False),
    CountRule("branches", "selects", "conditional move", 3.5, False),
    CountRule("conversions", "conversions", "conversion", 3.5),
    CountRule("shuffles", "shuffles", "shuffle", 3, least=4),
    CountRule(
        "shared_memory",
        "shared_accesses",
        "access to shared memory",
        3,
        True,
        "accesses to shared memory",
        2,
    ),
)
# The share by which a count must move, both by itself and against the function's length.
_NOTABLE = 0.3
_VECTOR_WIDTHS = (
    (("vector_scalable",), "scalable vector instruction", ""),
    (
        ("vector_256", "vector_512"),
        "instruction that is 256 or 512 bits wide",
        "instructions that are 256 or 512 bits wide",
    ),
    (("vector_512",), "instruction that is 512 bits wide", "instructions that are 512 bits wide"),
    (("vector_128",), "128-bit vector instruction", ""),
    (("vector_64",), "64-bit vector instruction", ""),
)
# Outside the loops of a function that has some, a change runs far less often.
_OUTSIDE_LOOPS = 0.6
_LOCAL_COPY = re.compile(r"\.(?:part|cold)$")


def counts(pair: FunctionPair) -> Iterator[Finding]:
    old, new = pair.old, pair.new
    for rule in COUNT_RULES:
        before, after = old[rule.figure], new[rule.figure]
        change = relative_change(before, after)
        # Unrolling moves every count alike.
        density = relative_change(before * new["instructions"], after * old["instructions"])
        if abs(after - before) >= rule.least and min(change, density) >= _NOTABLE:
            weight = rule.weight * (1 if (after > before) == rule.more_is_worse else FAVOURABLE)
            weight *= (1 + change) / 2 * _loop_factor(old, new, rule.figure)
            yield Finding(rule.kind, count_phrase(before, after, rule.one, rule.many), weight)
        elif (
            rule.weight >= 7
            and new.in_loops[rule.figure]
            and before
            and not old.in_loops[rule.figure]
        ):
            noun = rule.one if new.in_loops[rule.figure] == 1 else rule.many or f"{rule.one}s"
            phrase = f"has {new.in_loops[rule.figure]} {noun} inside a loop where it had none"
            yield Finding(rule.kind, phrase, rule.weight if rule.more_is_worse else 1)


def vector_width(pair: FunctionPair) -> Iterator[Finding]:
    """The widest kind of vector whose use changed."""
    old, new = pair.old, pair.new
    for widths, one, many in _VECTOR_WIDTHS:
        before, after = (sum(side[width] for width in widths) for side in (old, new))
        looping = [sum(side.in_loops[width] for width in widths) for side in (old, new)]
        change = relative_change(before, after)
        if change >= _NOTABLE and abs(after - before) >= 2:
            weight = (3 + 7 * change) * (1 if after < before else FAVOURABLE)
            weight *= _loop_factor(old, new, *widths)
            yield Finding("vector_width", count_phrase(before, after, one, many), weight)
            return
        if looping[0] and not looping[1] and new["loops"]:
            phrase = f"has no {many or one + 's'} inside its loops where it had {looping[0]}"
            yield Finding("vector_width", phrase, 9)
            return


def calls(pair: FunctionPair, added: Collection[str]) -> Iterator[Finding]:
    """`added` names the functions that only the new build has."""
    assert pair.before
    assert pair.after
    old, new = pair.old, pair.new
    gained, lost = _callees_only_of(new, old), _callees_only_of(old, new)
    outlined = [name for name in gained if identifier(name) in pair.before.inlined()]
    inlined = [name for name in lost if identifier(name) in pair.after.inlined()]
    gained = [name for name in gained if name not in outlined]
    lost = [name for name in lost if name not in inlined]
    if outlined:
        pronoun = "it" if len(outlined) == 1 else "them"
        phrase = f"no longer inlines {_names(outlined)}, but calls {pronoun}"
        yield Finding("inlining", phrase + _where(outlined, new), 1 + _call_weight(outlined, new))
    if inlined:
        yield Finding("inlining", f"now inlines {_names(inlined)}", 3)
    if gained and lost:
        phrase = f"now calls {_names(gained)}{_where(gained, new)} instead of {_names(lost)}"
        vector_lost = any(name.startswith("_ZGV") for name in lost)
        yield Finding("calls", phrase, 11 if vector_lost else _call_weight(gained, new))
    elif gained:
        phrase = f"now calls {_names(gained)}{_where(gained, new)}"
        if all(name in added for name in gained):
            phrase += " (new, or no longer inlined)"
            yield Finding("inlining", phrase, _call_weight(gained, new))
        else:
            yield Finding("calls", phrase, _call_weight(gained, new))
    elif lost:
        weight = (
            11 if any(name.startswith("_ZGV") for name in lost) else _call_weight(lost, old) / 2
        )
        yield Finding("calls", f"no longer calls {_names(lost)}", weight)
    kept = old.calls.keys() & new.calls.keys()
    if moved_in := sorted(kept & new.calls_in_loops - old.calls_in_loops):
        yield Finding("calls", f"now calls {_names(moved_in)} inside a loop", 10.5)
    elif more := sorted(
        name
        for name in kept
        if new.calls[name] > old.calls[name] and not NEVER_RETURNS.search(name)
    ):
        before, after = old.calls[more[0]], new.calls[more[0]]
        noun = f" to {short_name(more[0])}"
        yield Finding("calls", count_phrase(before, after, f"call{noun}", f"calls{noun}"), 3)


def loops(pair: FunctionPair) -> Iterator[Finding]:
    old, new = pair.old, pair.new
    if old["loops"] != new["loops"]:
        weight = 3 if new["loops"] > old["loops"] else 1.5
        yield Finding("loops", count_phrase(old["loops"], new["loops"], "loop"), weight)
    for figure, noun in (("loads", "load"), ("stores", "store")):
        before, after = old.in_loops[figure], new.in_loops[figure]
        longer = relative_change(old.in_loops["instructions"], new.in_loops["instructions"])
        if (
            after > before
            and old["loops"] == new["loops"]
            and relative_change(before, after) > longer
        ):
            inside = " inside its loops"
            phrase = count_phrase(before, after, noun + inside, f"{noun}s{inside}")
            yield Finding("memory_accesses", phrase, 3 + 2 * relative_change(before, after))


def code(pair: FunctionPair) -> Iterator[Finding]:
    """What is left to say when no other rule has much to say."""
    old, new = pair.old, pair.new
    if not old.instructions or not new.instructions:
        yield Finding("code", "has different machine code", 0.5)
    elif constants := _changed_constants(old, new):
        changes = [f"{before} became {after}" for before, after in constants]
        yield Finding("constants", f"differs only in constants: {listed(changes)}", 2.5)
    elif old["instructions"] != new["instructions"]:
        before, after = old["instructions"], new["instructions"]
        weight = 1 + 4 * relative_change(before, after) * (1 if after > before else 0.7)
        yield Finding("instructions", count_phrase(before, after, "instruction"), weight)
    else:
        shapes = [
            Counter(zip((step.shape for step in side.instructions), side.symbols, strict=True))
            for side in (old, new)
        ]
        total = counted(new["instructions"], "instruction")
        if differing := (shapes[1] - shapes[0]).total():
            yield Finding("instructions", f"differs in {differing:,} of its {total}", 1)
        else:
            phrase = f"has the same {total}, in another order or with other operands"
            yield Finding("instructions", phrase, 0.5)


def _changed_constants(old: Figures, new: Figures) -> list[tuple[str, str]]:
    """Empty unless numbers are all that differs."""
    if old.symbols != new.symbols:
        return []
    changes = []
    for before, after in zip(old.instructions, new.instructions, strict=True):
        if before.shape != after.shape:
            if NUMBER.sub("0", before.shape) != NUMBER.sub("0", after.shape):
                return []
            numbers = zip(NUMBER.findall(before.shape), NUMBER.findall(after.shape), strict=True)
            changes += [
                (_decimal(first), _decimal(second)) for first, second in numbers if first != second
            ]
    # Numbers that only trade places come from instructions that did.
    reordered = Counter(first for first, _ in changes) == Counter(second for _, second in changes)
    return [] if reordered else changes


def _decimal(number: str) -> str:
    if number.startswith("0xffffffff") and len(number) == 18:
        return f"{int(number, 16) - 2**64:,}"
    return f"{int(number, 16):,}" if "0x" in number and len(number) <= 10 else number


def _loop_factor(old: Figures, new: Figures, *figures: str) -> float:
    has_loops = old["loops"] or new["loops"]
    in_loops = any(side.in_loops[figure] for side in (old, new) for figure in figures)
    return _OUTSIDE_LOOPS if has_loops and not in_loops else 1


def _callees_only_of(side: Figures, other: Figures) -> list[str]:
    """Those in loops come first. A call that ends the program costs no time."""
    known = {_LOCAL_COPY.sub("", name) for name in other.calls}
    names = (name for name in side.calls if _LOCAL_COPY.sub("", name) not in known)
    returning = (name for name in names if not NEVER_RETURNS.search(name))
    return sorted(returning, key=lambda name: (name not in side.calls_in_loops, name))


def _call_weight(callees: list[str], side: Figures) -> float:
    # A call in a loop also keeps it from being vectorised, so it comes before that finding.
    return 10.5 if callees[0] in side.calls_in_loops else 4 if side["loops"] else 6


def _where(callees: list[str], side: Figures) -> str:
    return " in a loop" if all(name in side.calls_in_loops for name in callees) else ""


def _names(callees: list[str]) -> str:
    names = [short_name(name) for name in callees]
    return listed(
        names if sum(map(len, names[:3])) < 100 else [plain_name(name) for name in callees]
    )
