"""What a rule reports, and the words that rules share."""

from collections.abc import Sequence
from typing import NamedTuple

# A change that usually makes code faster weighs this much of its opposite.
FAVOURABLE = 0.4
_MOST_LISTED = 3


class Finding(NamedTuple):
    kind: str
    # Completes a sentence that begins with the name of the function or the file.
    phrase: str
    # How often such a change is the cause of a slowdown, from 0 to 10.
    weight: float


def relative_change(before: float, after: float) -> float:
    """From 0 for equal figures to 1 where one of them is 0."""
    return abs(after - before) / max(before, after, 1)


def count_phrase(before: int, after: int, one: str, many: str = "") -> str:
    amount = f"{after:,}" if after else "no"
    noun = one if after == 1 else many or f"{one}s"
    return f"has {amount} {noun} where it had {f'{before:,}' if before else 'none'}"


def moved(before: int, after: int, unit: str = "") -> str:
    return f"{'rose' if after > before else 'fell'} from {before:,}{unit} to {after:,}{unit}"


def listed(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    if len(names) > _MOST_LISTED:
        names = [*names[: _MOST_LISTED - 1], f"{len(names) - _MOST_LISTED + 1} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
