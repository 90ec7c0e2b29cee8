"""Putting users' text and counts into a line that is safe to show."""

import re

# Control codes, the marks that reorder text, and code points that UTF-8 or XML cannot hold.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_NUMBER = re.compile(r"0*([0-9]+)(\.[0-9]+)?")


def printable(text: str) -> str:
    """One line in which each control code is spelled out, so that nothing can obey it."""
    return _UNPRINTABLE.sub(lambda code: code[0].encode("unicode_escape").decode(), text)


def clipped(text: str, longest: int) -> str:
    """At most `longest` characters, of which the last is an ellipsis if any were cut."""
    return text if len(text) <= longest else text[: longest - 1] + "…"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def natural_key(text: str) -> str:
    """A key that sorts the numbers in a text by size, so that 200 comes before 1000."""
    # Each number's whole part is preceded by its length.
    return _NUMBER.sub(lambda number: f"{len(number[1]):02}{number[1]}{number[2] or ''}", text)


def short(revision: str) -> str:
    """A hash as people quote it. Any other label stays whole, a long number too."""
    return revision[:7] if re.fullmatch(r"(?!\d{12,39}$)[0-9a-f]{12,}", revision) else revision
