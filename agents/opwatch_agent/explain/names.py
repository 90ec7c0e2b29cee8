"""Symbols as people write them, and the same in every build."""

import re
from collections.abc import Iterable
from functools import lru_cache

from opwatch_agent.explain import tools
from opwatch_agent.wire.text import clipped

# A compiler's copies of a function keep its name. Their numbers differ from build to build.
_CLONE = re.compile(r"\.(?:constprop|isra|lto_priv|llvm|localalias|specialized|__uniq)\b|\.\d+\b")
# Hashes of a source file's path, from nvcc and rustc.
_NVCC_HASH = re.compile(r"^__nv_static_\d+__\w+?_(?=_Z)|(?<=^__cudaRegisterLinkedBinary)_\w+")
_PATH_HASH = re.compile(r"_INTERNAL_\w+::|::h[0-9a-f]{16}\b|\[[0-9a-f]{12,16}\]")
_ANONYMOUS = "(anonymous namespace)::"
_LONGEST_SHORT_NAME = 100


def readable(symbols: Iterable[str], warnings: list[str]) -> dict[str, str]:
    """Each symbol's name, demangled and without what differs between equal builds."""
    names = {
        symbol: _NVCC_HASH.sub("", _CLONE.sub("", symbol.partition("@")[0])) for symbol in symbols
    }
    stems = {name.partition(".")[0] for name in names.values()}
    mangled = [stem for stem in stems if re.fullmatch(r"_[ZR][\w$]+", stem, re.ASCII)]
    try:
        lines = tools.run("c++filt", "-n", stdin="\n".join(mangled)) if mangled else ""
    except tools.ToolError as error:
        warnings.append(f"has names that stay mangled, because {error}")
        return names
    demangled = dict(zip(mangled, lines.splitlines(), strict=False))
    for symbol, name in names.items():
        stem, dot, suffix = name.partition(".")
        names[symbol] = _PATH_HASH.sub("", demangled.get(stem, stem)) + dot + suffix
    return names


@lru_cache(maxsize=4096)
def short_name(name: str) -> str:
    """The name for a sentence: no return type, no parameters, and no long template arguments."""
    name = name.replace(_ANONYMOUS, "")
    if operator := re.fullmatch(r"(.*\boperator(?:\(\)|[^(]+))\([^{}]*\)(?: const)?", name):
        name = operator[1]
    elif "(" in name:
        outline = _blank_brackets(name)
        end = outline.rfind("(")
        if end > 0:
            suffix = name[end:].rpartition(")")[2].partition(".")
            name = name[outline.rfind(" ", 0, end) + 1 : end] + "".join(suffix[1:])
    if len(name) > _LONGEST_SHORT_NAME:
        name = re.sub(r"<\0*>", "<…>", _blank_brackets(name)).replace("\0", "")
    return clipped(name, _LONGEST_SHORT_NAME)


def plain_name(name: str) -> str:
    """The name without template arguments, which is what its source spells."""
    return re.sub(r"<\0*>|\0|\..*", "", _blank_brackets(short_name(name)))


def identifier(name: str) -> str:
    return plain_name(name).rpartition("::")[2]


def _blank_brackets(name: str) -> str:
    """The name with a NUL for each character inside brackets, so that positions stay."""
    depth, characters = 0, []
    for character in name:
        depth -= character in ">)}" and depth > 0
        characters.append("\0" if depth else character)
        depth += character in "<({"
    return "".join(characters)
