"""Single values as other tools write them: numbers, dates, commits and devices."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

from opwatch_agent.wire import Commit, Device, Scalar, units

_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,14})(?:\.0++)?")
_NO_COMMIT = ("", "unknown", "unversioned", "none")
_ADDRESS = re.compile(r"[<(]?(?<![^\s<(])[^\s<>()@]++@[^\s<>()]++[>)]?")
# Or whatever a console's code page made of the "µ".
_MICROSECONDS = re.compile(r"[^\x00-\x7f]{1,3}s")
# Reruns of one benchmark seldom differ by this factor.
_FAR_APART = 1.5
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def number(value: object, what: str = "the value") -> float:
    """A number that may be written as text. NaN and the infinities pass."""
    try:
        if isinstance(value, str):
            return float(value.replace("−", "-"))
        if isinstance(value, int | float) and not isinstance(value, bool):
            return float(value)
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{what} is {value!r:.60}, which is not a plain number such as 1234.5")


def unit(text: str) -> str:
    """A unit that a tool printed to a console."""
    return "us" if _MICROSECONDS.fullmatch(text) else text


def seconds(amount: str, stated: str) -> float:
    parsed = units.parse(unit(stated))
    if parsed.base != "s":
        raise ValueError(f"{stated!r:.60} is not a unit of time")
    return parsed.to_base(number(amount, "the time"))


def are_far_apart(first: float, second: float) -> bool:
    """Whether two values of one name look like two benchmarks, rather than a rerun."""
    low, high = sorted((first, second))
    return low > 0 and high >= low * _FAR_APART


def items(value: object, what: str) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError(f"`{what}` must be an array")
    return value


def spread(
    samples: list[float] | None, deviation: float | None, count: float | None
) -> dict[str, Any]:
    """A result's samples or, without them, what the tool says about their spread."""
    if samples:
        return {"samples": samples}
    if deviation is None:
        return {}
    counted = count is not None and 1 <= count < 2**53
    return {"deviation": deviation, "repetitions": int(count) if count and counted else None}


def repeats(samples: list[float]) -> dict[str, Any]:
    """A result's one value, or its samples."""
    return {"value": samples[0]} if len(samples) == 1 else {"samples": samples}


def scalar(text: str) -> Scalar:
    """A param's text, as an integer where it is one, even if it is written 64.0."""
    integer = _INTEGER.fullmatch(text)
    return int(integer[1]) if integer else text


def moment(text: str | None) -> datetime | None:
    """A time in ISO 8601, whose order of day and month is beyond doubt."""
    if not text:
        return None
    try:
        return datetime.fromisoformat(text.strip().replace("/", "-").removesuffix(" UTC"))
    except ValueError:
        raise ValueError(f"the date {text!r:.60} is not written as 2026-05-20 09:14") from None


def from_milliseconds(milliseconds: float) -> datetime:
    try:
        return _EPOCH + timedelta(milliseconds=milliseconds)
    except OverflowError:
        raise ValueError(f"{milliseconds:g} is not a date in milliseconds") from None


def commit(sha: str | None, **facts: Any) -> Commit | None:
    """A commit, unless the tool says that it knows none."""
    if sha is None or sha.strip().lower() in _NO_COMMIT:
        return None
    return Commit(sha=sha.strip(), **{key: fact for key, fact in facts.items() if fact})


def device(name: str | None, **facts: str | None) -> Device | None:
    if not name or not name.strip():
        return None
    return Device(name=name.strip(), **{key: fact for key, fact in facts.items() if fact})


def without_address(author: str | None) -> str | None:
    """An author's name, less any e-mail address."""
    return _ADDRESS.sub("", author or "").strip() or None
