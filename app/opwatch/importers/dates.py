"""Dates as people and spreadsheets write them. The order of day and month is never guessed."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from dateutil import parser

from opwatch.importers import values

_DAY_AND_MONTH = re.compile(r"(\d\d?)([./-])(\d\d?)\2(?:\d{4}|\d\d)(?!\d)")
_YEAR = re.compile(r"(?<![\d+])(?:19|20)\d\d(?!\d)")
# Spreadsheets count days. These are the years 1982 to 2064.
_SERIAL = re.compile(r"[345]\d{4}(?:\.\d++)?")
_SERIAL_ZERO = datetime(1899, 12, 30, tzinfo=UTC)
_UNIX_TIME = re.compile(r"(1\d{9})(?:\.\d++|\d{3})?")
# A date is whole if it comes out the same whichever of these fills its gaps.
_FILLERS = (datetime(2000, 1, 1, tzinfo=UTC), datetime(2004, 3, 3, tzinfo=UTC))
_LONGEST = 60


def is_day_first(column: Iterable[str]) -> bool | None:
    """What a column's dates prove, if they are all written alike."""
    separators, orders = set(), set()
    for text in column:
        parts = _DAY_AND_MONTH.match(text)
        separators.add(parts and parts[2])
        if parts and max(int(parts[1]), int(parts[3])) > 12:
            orders.add(int(parts[1]) > 12)
    return orders.pop() if len(separators) == len(orders) == 1 else None


def is_iso(text: str) -> bool:
    try:
        values.moment(text)
    except ValueError:
        return False
    return True


def read(text: str | None, day_first: bool | None = None) -> datetime | None:
    if not text or is_iso(text):
        return values.moment(text)
    if _SERIAL.fullmatch(text):
        return _SERIAL_ZERO + timedelta(seconds=round(float(text) * 86400))
    if unix_time := _UNIX_TIME.fullmatch(text):
        return values.from_milliseconds(int(unix_time[1]) * 1000)
    orders = (True, False) if day_first is None else (day_first,)
    if not _DAY_AND_MONTH.match(text):
        orders = (False,)
    readings = {_parse(text, order) for order in orders}
    if len(readings) > 1:
        raise ValueError(
            f"the date {text!r} may have its day or its month first. Write it as 2026-05-20."
        )
    return readings.pop()


def _parse(text: str, day_first: bool) -> datetime:
    # A year of two digits may stand first or last.
    if len(text) <= _LONGEST and _YEAR.search(text):
        with suppress(ValueError, ArithmeticError):
            first, second = (
                parser.parse(text, default=filler, dayfirst=day_first, tzinfos=_offset)
                for filler in _FILLERS
            )
            if first == second:
                return first
    raise ValueError(f"the date {text!r:.60} is not whole, or is unclear. Write 2026-05-20 09:14.")


def _offset(zone: str | None, seconds: int | None) -> int | None:
    if zone and seconds is None:
        raise ValueError("a name such as CST stands for several zones")
    return seconds
