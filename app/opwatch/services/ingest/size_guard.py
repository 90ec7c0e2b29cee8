"""Refusing input that is small in bytes but would be huge in memory, before it is parsed."""

import json
from collections.abc import Iterator, Sized
from contextlib import suppress

from opwatch.errors import Invalid, TooLarge
from opwatch.importers import archives
from opwatch.settings import Settings

# Validation keeps an error for each bad key, and for each bad item of most lists.
MOST_KEYS = 100_000

# A value of JSON or CSV, or a line of text, comes after one of each group's marks.
_JSON_MARKS = b",[{"
_MARKS = (_JSON_MARKS, b"\n", b"\r", b"\t", b";", b"|")
# A list or an object takes far more memory than a number.
_VALUES_A_CONTAINER = 4


def check_json(body: bytes, limits: Settings) -> None:
    _check_totals(_count(body, _JSON_MARKS), _count(body, b"[{"), limits)


def check_file(data: bytes, limits: Settings) -> None:
    values = containers = 0
    for text in _unpacked(data, archives.Unpacker(limits.max_request_bytes)):
        values += max(_count(text, marks) for marks in _MARKS)
        containers += _count(text, b"[{")
        _check_totals(values, containers, limits)
        check_keys(text)


def check_small(body: bytes) -> None:
    """For a document that holds neither results nor commits."""
    _check(_count(body, _JSON_MARKS), MOST_KEYS, "values")


def check_keys(body: bytes) -> None:
    def check(pairs: Sized) -> None:
        _check(len(pairs), MOST_KEYS, "keys in one object")

    if body.count(b":") > MOST_KEYS:
        # What is not JSON is for its reader to describe.
        with suppress(ValueError, RecursionError):
            json.loads(body, object_pairs_hook=check, parse_int=len, parse_float=len)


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


def _check_totals(values: int, containers: int, limits: Settings) -> None:
    advice = " (OPWATCH_MAX_VALUES): send it in parts"
    _check(values, limits.max_values, "values", advice)
    _check(containers, limits.max_values // _VALUES_A_CONTAINER, "lists and objects", advice)


def _check(count: int, limit: int, what: str, advice: str = "") -> None:
    if count > limit:
        raise TooLarge(f"has about {count:,} {what}, and the limit is {limit:,}{advice}", "body")
