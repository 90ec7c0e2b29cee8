"""Moving a regular expression's named groups out of benchmark names.

It needs only the standard library, so that the server can run it as a script under a time limit.
"""

import json
import re
import sys
from collections.abc import Sequence

Parts = dict[str, str]

_SEPARATORS = " /_-:.,|"
_BRACKETS = ("[]", "()", "<>")


def split(pattern: str, names: Sequence[str]) -> list[Parts | None]:
    """Each name's groups, with what is left of it as `name`. None where it does not match."""
    try:
        compiled = re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"the name pattern is not a regular expression: {error}") from None
    if not compiled.groupindex:
        raise ValueError("the name pattern has no named group, such as (?P<device>CPU|CUDA)")
    return [_parts(match) if (match := compiled.search(name)) else None for name in names]


def _parts(match: re.Match[str]) -> Parts:
    groups = {key: text for key, text in match.groupdict().items() if text}
    return {"name": _remainder(match, list(groups)) or match.string} | groups


def _remainder(match: re.Match[str], groups: list[str]) -> str:
    """The name without the groups, nor the labels, brackets and separators that held them."""
    name, kept, position = match.string, "", 0
    for group in sorted(groups, key=match.start):
        start, end = match.span(group)
        kept = (kept + name[position:start]).removesuffix(f"{group}=").removesuffix(f"{group}:")
        position = max(position, end)
        if name[position : position + 1] in _SEPARATORS + "])>":
            kept = kept.rstrip(_SEPARATORS)
        if kept[-1:] + name[position : position + 1] in _BRACKETS:
            kept, position = kept[:-1].rstrip(_SEPARATORS), position + 1
    return (kept + name[position:]).strip(_SEPARATORS)


if __name__ == "__main__":
    try:
        json.dump(split(*json.load(sys.stdin)), sys.stdout)
    except ValueError as refusal:
        sys.exit(str(refusal))
