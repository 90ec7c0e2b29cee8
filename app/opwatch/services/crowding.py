"""Refusing input that is small in bytes but would be huge in memory, before it is parsed."""

import json
from collections.abc import Iterator, Sized
from contextlib import suppress

from opwatch.errors import Invalid, TooLarge
from opwatch.importers import archives
from opwatch.settings import Settings

# A value of JSON or CSV, or a line of text, comes after one of each group's marks.
_MARKS = (b",[{", b"\n", b"\r", b"\t", b";", b"|")
# Validation stops at a list's first bad item, but keeps an error for each bad key of an object.
MOST_KEYS = 100_000


def check_json(body: bytes, limits: Settings) -> None:
    _check(_count(body, _MARKS[0]), limits)


def check_keys(body: bytes) -> None:
    def check(pairs: Sized) -> None:
        if len(pairs) > MOST_KEYS:
            message = f"has an object of {len(pairs):,} keys, and the limit is {MOST_KEYS:,}"
            raise TooLarge(message, "body")

    if body.count(b":") > MOST_KEYS:
        # What is not JSON is for its reader to describe.
        with suppress(ValueError, RecursionError):
            json.loads(body, object_pairs_hook=check, parse_int=len, parse_float=len)


def check_file(data: bytes, limits: Settings) -> None:
    total = 0
    for text in _unpacked(data, archives.Unpacker(limits.max_request_bytes)):
        total += max(_count(text, marks) for marks in _MARKS)
        _check(total, limits)
        check_keys(text)


def _unpacked(data: bytes, unpacker: archives.Unpacker) -> Iterator[bytes]:
    data, _ = unpacker.gunzip(data)
    if not archives.is_zip(data):
        yield data
        return
    for member in unpacker.unzip(data).values():
        # The importer reports a damaged member, and reads the rest.
        with suppress(Invalid):
            yield unpacker.gunzip(member)[0]


def _count(text: bytes, marks: bytes) -> int:
    return sum(map(text.count, marks))


def _check(count: int, limits: Settings) -> None:
    if count > limits.max_values:
        raise TooLarge(
            f"has about {count:,} values, and the limit is {limits.max_values:,} "
            "(OPWATCH_MAX_VALUES): send it in parts",
            "body",
        )
