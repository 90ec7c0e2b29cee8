"""What a compiler recorded about itself, and about what it inlined."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property

from elftools.dwarf.die import DIE

from opwatch_agent.explain import names
from opwatch_agent.explain.model import Code
from opwatch_agent.explain.readers.elf import Elf

_COMPILER = re.compile(r"GCC: \(.*?\) ([\d.]+)|(clang|rustc) version ([\d.]+)")
# From -g with gcc, and from -frecord-gcc-switches or -grecord-command-line.
_PRODUCER = re.compile(rb"(?:GNU [A-Z]|clang version )[^\0]* -[^\0]*")
# The flags that bear on code. Others name paths, warnings or debug information.
_CODE_FLAG = re.compile(
    r"-(?:O|m|-param|DNDEBUG$|f(?!.*(?:prefix-map|random-seed|record-|debug|diagnostics|message)))"
    r"[^/]*"
)
# pyelftools takes about a second for this much. With more, inlining is told from the calls alone.
_MOST_DEBUG_BYTES = 256 * 1024


def read_toolchain(file: Elf, code: Code) -> None:
    for version, name, other in _COMPILER.findall(
        file.contents(".comment").decode(errors="replace")
    ):
        code.compilers.add(f"{name} {other}" if name else f"gcc {version}")
    recorded = file.contents(".GCC.command.line").split(b"\0")
    for line in filter(None, recorded + _PRODUCER.findall(file.contents(".debug_str"))):
        words = line.decode(errors="replace").split()
        code.flags.add(frozenset(filter(_CODE_FLAG.fullmatch, words)))


class Inlining:
    """Reads a file's debug information when it is first asked."""

    def __init__(self, file: Elf) -> None:
        self._file = file

    def within(self, function: str) -> Collection[str]:
        return self._inlined.get(names.identifier(function), ())

    @cached_property
    def _inlined(self) -> dict[str, set[str]]:
        inlined: dict[str, set[str]] = defaultdict(set)
        section = self._file.section(".debug_info")
        if not section or section.size > _MOST_DEBUG_BYTES:
            return inlined
        # pyelftools raises all kinds of error on forms that it does not know. Calls still tell.
        with contextlib.suppress(Exception):
            for unit in self._file.file.get_dwarf_info(follow_links=False).iter_CUs():
                holder = ""
                for entry in unit.iter_DIEs():
                    if entry.tag == "DW_TAG_subprogram":
                        holder = _name(entry)
                    elif entry.tag == "DW_TAG_inlined_subroutine":
                        inlined[holder].add(_name(entry))
        return inlined


def _name(entry: DIE) -> str:
    for link in ("DW_AT_abstract_origin", "DW_AT_specification"):
        if link in entry.attributes and "DW_AT_name" not in entry.attributes:
            entry = entry.get_DIE_from_attribute(link)
    name = entry.attributes.get("DW_AT_name")
    return str(name.value.decode(errors="replace")).partition("<")[0] if name else ""
