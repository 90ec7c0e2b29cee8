"""Rules about a whole file."""

from collections.abc import Iterator

from opwatch_agent.explain.artifacts import FilePair
from opwatch_agent.explain.model import CPU_ARCHES, Code
from opwatch_agent.explain.names import short_name
from opwatch_agent.explain.rules.finding import Finding, listed


def findings(file: FilePair, code_changed: bool) -> Iterator[Finding]:
    before, after = file.before, file.after
    if not before or not after:
        if code_changed:
            yield Finding("files", "is new" if after else "is gone", 3)
        return
    yield from _architectures(before, after)
    yield from _libraries(before, after)
    yield from _variables(before, after)
    # Another compiler or flag that leaves every function as it was explains nothing.
    if code_changed:
        yield from _compiler(before, after)
        yield from _flags(before, after)


def _architectures(before: Code, after: Code) -> Iterator[Finding]:
    old, new = ({function.arch for function in code.functions} for code in (before, after))
    # Code that could not be read is not absent.
    if old != new and (not (before.warnings or after.warnings) or (old - new and new - old)):
        phrase = _exchange("has code for", old, new)
        yield Finding("architectures", phrase, 10 if old - new - set(CPU_ARCHES) else 4)


def _libraries(before: Code, after: Code) -> Iterator[Finding]:
    if before.libraries != after.libraries:
        phrase = _exchange("needs", before.libraries, after.libraries)
        yield Finding("libraries", phrase, 5)


def _variables(before: Code, after: Code) -> Iterator[Finding]:
    changes = []
    for name in sorted(before.variables.keys() & after.variables.keys()):
        old, new = before.variables[name], after.variables[name]
        if old.size != new.size:
            changes.append(
                f"{short_name(name)} takes {new.size:,} bytes where it took {old.size:,}"
            )
        elif old.value and new.value and old.value != new.value:
            changes.append(
                f"{short_name(name)} starts at {new.value} where it started at {old.value}"
            )
    if changes:
        yield Finding("data", f"has other data: {listed(changes)}", 2)


def _compiler(before: Code, after: Code) -> Iterator[Finding]:
    if before.compilers and after.compilers and before.compilers != after.compilers:
        # The C library's start-up files name their own compiler, which is in both.
        old, new = before.compilers - after.compilers, after.compilers - before.compilers
        phrase = f"was compiled by {listed(sorted(new or after.compilers))}"
        yield Finding(
            "compiler", f"{phrase} instead of {listed(sorted(old or before.compilers))}", 8
        )


def _flags(before: Code, after: Code) -> Iterator[Finding]:
    if not before.flags or not after.flags:
        return
    gained: set[str] = set()
    lost: set[str] = set()
    # A source file that is compiled in a new way is compared with the nearest earlier way.
    for flags in after.flags - before.flags:
        earlier = sorted(before.flags - after.flags or before.flags, key=sorted)
        nearest = min(earlier, key=lambda other: len(other ^ flags))
        gained |= flags - nearest
        lost |= nearest - flags
    if not after.flags - before.flags:
        lost = set().union(*before.flags) - set().union(*after.flags)
    if gained ^ lost:
        yield Finding("flags", _exchange("is compiled with", lost, gained), 9)


def _exchange(verb: str, old: set[str], new: set[str]) -> str:
    lost, gained = sorted(old - new), sorted(new - old)
    if verb.startswith("is "):
        now, no_longer = verb.replace("is ", "is now ", 1), verb.replace("is ", "is no longer ", 1)
    else:
        now, no_longer = f"now {verb}", f"no longer {verb}"
    if lost and gained:
        return f"{now} {listed(gained)} instead of {listed(lost)}"
    return f"{now} {listed(gained)}" if gained else f"{no_longer} {listed(lost)}"
