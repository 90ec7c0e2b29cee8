"""Rules about what a function occupies, and about how a GPU kernel loads."""

from collections.abc import Iterator

from opwatch_agent.explain.difference import FunctionPair
from opwatch_agent.explain.figures import Figures
from opwatch_agent.explain.readers.occupancy import ASSUMED_BLOCK_THREADS
from opwatch_agent.explain.rules.finding import (
    FAVOURABLE,
    Finding,
    count_phrase,
    moved,
    relative_change,
)

_LOAD_WIDTHS = {"loads_128": "128", "loads_64": "64", "loads_32": "32", "loads_narrow": "8 or 16"}


def stack_frame(pair: FunctionPair) -> Iterator[Finding]:
    """On a CPU, values that no longer fit in registers show as accesses to the stack."""
    old, new = pair.old, pair.new
    before, after = old.in_loops["stack_accesses"], new.in_loops["stack_accesses"]
    change = relative_change(before, after)
    if change >= 0.3 and abs(after - before) >= 2:
        where = " to the stack inside its loops"
        phrase = count_phrase(before, after, f"access{where}", f"accesses{where}")
        share = abs(after - before) / max(
            old.in_loops["instructions"], new.in_loops["instructions"]
        )
        weight = (3.5 + 10 * min(share, 0.5)) * (1 if after > before else FAVOURABLE)
        yield Finding("spills", phrase, weight)
    before, after = old["stack"], new["stack"]
    if abs(after - before) >= 64 and relative_change(before, after) >= 0.3:
        phrase = f"has a stack frame of {after:,} bytes where it had {before:,}"
        yield Finding("stack_frame", phrase, 4 if after > before else 1.5)


def kernel_resources(pair: FunctionPair) -> Iterator[Finding]:
    old, new = pair.old, pair.new
    occupancy, pressure = _occupancy(old, new)
    registers_told = False
    if old["stack"] != new["stack"]:
        phrase = _local_memory(old, new)
        if registers_told := old["registers"] != new["registers"]:
            phrase += f", and its registers {moved(old['registers'], new['registers'])}"
        weight = 6 + 4 * relative_change(old["stack"], new["stack"])
        yield Finding("spills", phrase, weight * (1 if new["stack"] > old["stack"] else FAVOURABLE))
    if old["shared"] != new["shared"]:
        phrase = f"uses {new['shared']:,} bytes of shared memory where it used {old['shared']:,}"
        weight = 3 + 3 * relative_change(old["shared"], new["shared"])
        if (new["shared"] > old["shared"]) == (new["occupancy"] < old["occupancy"]):
            phrase, weight, occupancy = phrase + occupancy, weight + pressure, ""
        yield Finding(
            "shared_memory", phrase, weight * (1 if new["shared"] > old["shared"] else FAVOURABLE)
        )
    if old["registers"] != new["registers"] and not registers_told:
        phrase = f"uses {new['registers']} registers where it used {old['registers']}{occupancy}"
        weight = (
            1
            + 5 * relative_change(old["registers"], new["registers"])
            + (pressure if occupancy else 0)
        )
        yield Finding(
            "registers", phrase, weight * (1 if new["registers"] > old["registers"] else FAVOURABLE)
        )
    if old["block_threads"] != new["block_threads"]:
        phrase = count_phrase(old["block_threads"], new["block_threads"], "thread")
        yield Finding("launch_bounds", phrase.replace(" where", " as launch bounds where"), 2)
    if old["scalar_registers"] != new["scalar_registers"]:
        before, after = old["scalar_registers"], new["scalar_registers"]
        yield Finding("registers", f"uses {after} scalar registers where it used {before}", 0.8)


def kernel_loads(pair: FunctionPair) -> Iterator[Finding]:
    old, new = pair.old, pair.new
    if not old["loads"] or not new["loads"]:
        return
    for figure, bits in _LOAD_WIDTHS.items():
        # The widest loads whose share of all loads changed.
        if relative_change(old[figure] * new["loads"], new[figure] * old["loads"]) >= 0.3:
            phrase = count_phrase(
                old[figure], new[figure], f"load of {bits} bits", f"loads of {bits} bits"
            )
            narrower = new[figure] * old["loads"] < old[figure] * new["loads"]
            phrase += f" ({new['loads']:,} loads in all, from {old['loads']:,})"
            yield Finding("load_width", phrase, 9 * (1 if narrower else FAVOURABLE))
            break
    before, after = (side["read_only_loads"] / side["loads"] for side in (old, new))
    if abs(after - before) >= 0.1:
        cache = " through the read-only cache"
        phrase = count_phrase(
            old["read_only_loads"], new["read_only_loads"], f"load{cache}", f"loads{cache}"
        )
        yield Finding("load_kind", phrase, 8 * (1 if after < before else FAVOURABLE))


def _local_memory(old: Figures, new: Figures) -> str:
    """Memory of a thread's own holds spills, but also arrays that are indexed at run time."""
    side = new if new["stack"] else old
    spills = side["spill_accesses"] or side["spilled_registers"]
    memory = "scratch" if "spilled_registers" in side.resources else "local memory"
    amount = f"{side['stack']:,} bytes a thread"
    if not new["stack"]:
        return f"no longer spills {amount}" if spills else f"no longer keeps {amount} in {memory}"
    earlier = (
        f" (up from {old['stack']:,})"
        if new["stack"] > old["stack"]
        else f" (down from {old['stack']:,})"
    )
    phrase = f"now spills {amount}" if spills else f"now keeps {amount} in {memory}"
    return phrase + (earlier if old["stack"] else "")


def _occupancy(old: Figures, new: Figures) -> tuple[str, float]:
    """A clause on how the occupancy moved, and the weight that it adds."""
    before, after = old["occupancy"], new["occupancy"]
    if before == after:
        return "", 0
    threads = new["block_threads"] or ASSUMED_BLOCK_THREADS
    clause = (
        f", and its occupancy limit {moved(before, after, '%')} (in blocks of {threads:,} threads)"
    )
    return clause, 2 + 3 * relative_change(before, after)
