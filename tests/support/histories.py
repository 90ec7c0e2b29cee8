"""Made-up histories with 1% noise, for tests of what the server concludes from them."""

import random

from support.api import make_run, result


def noisy(level, *seed):
    return level * random.Random(repr(seed)).lognormvariate(0, 0.01)


def history(levels, *, device="h100", every=1, extra=None, **fields):
    """Runs from {case: [level at each commit]}. A level is a number, a status, or None to omit it.

    `fields` go into each result, and `extra(number)` gives more fields of each run.
    """
    runs = []
    for number in range(0, max(map(len, levels.values())), every):
        results = [
            {"suite": "ops", "name": name, "status": by_commit[number]}
            if isinstance(by_commit[number], str)
            else result(name, noisy(by_commit[number], name, device, number), **fields)
            | {"control": name == "peak"}
            for name, by_commit in levels.items()
            if by_commit[number] is not None
        ]
        if results:
            runs.append(
                make_run(number, *results, device=device, **(extra(number) if extra else {}))
            )
    return runs


def steps(*stretches):
    """steps((1.0, 20), (1.3, 5)) is 20 commits at one level and then 5 at another."""
    return [level for level, count in stretches for _ in range(count)]
