"""Ranges of positions on a branch: the commits that a change may come from."""

Span = tuple[int, int]


def suspects(last_good: int | None, first_bad: int) -> range:
    """The positions of the commits that could have caused a change."""
    return range(first_bad if last_good is None else min(last_good + 1, first_bad), first_bad + 1)


def possible_starts(last_good: int | None, first_bad: int) -> range:
    """The suspects or, if no good commit is known, every position up to the first bad one."""
    return range(first_bad + 1) if last_good is None else suspects(last_good, first_bad)


def overlap(a: range, b: range) -> bool:
    return a.start < b.stop and b.start < a.stop
