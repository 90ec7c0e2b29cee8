"""Which commits of a branch are measured, and in what order a job's runs take turns."""

from collections.abc import Collection, Iterator, Sequence


def picks(line: Sequence[str], start: int, every: int, touching: Collection[str]) -> list[str]:
    """The head, and each commit from depth `start` on whose depth `every` divides, newest first.

    The root's depth is 1, so hosts pick alike whenever they began. A pick that is not `touching`
    gives way to the nearest one before it that is, so that no change goes unmeasured.
    """
    picked, latest = [], None
    for depth, sha in enumerate(line, start=1):
        latest = sha if sha in touching else latest
        if latest and (depth == len(line) or (depth >= start and depth % every == 0)):
            picked.append(latest)
    return list(dict.fromkeys(reversed(picked)))


def interleaved(commits: Sequence[str], rounds: int, shift: int) -> Iterator[tuple[int, str]]:
    """Rounds of all the commits. Each starts one further on, so that no commit is always first."""
    for number in range(rounds):
        first = (number + shift) % len(commits)
        for sha in [*commits[first:], *commits[:first]]:
            yield number, sha
