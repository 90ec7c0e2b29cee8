"""Measure how often simulated ramps are called drift, and how often other series are."""

import argparse
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from benchmarks.servers import report
from opwatch.analysis.changes.detection import Subject, find_changes_in
from opwatch.analysis.memo import Memo
from opwatch.analysis.model import Change, Point, Rule
from opwatch.analysis.timeline import Timeline

LENGTH, NOISE = 300, 0.01
Values = NDArray[np.float64]
Shape = Callable[[np.random.Generator], Values]


def ramp(total: float, start: int = 100, commits: int = 100, length: int = LENGTH) -> Shape:
    return lambda _: 1 + total * ((np.arange(length) - start) / commits).clip(0, 1)


def flat(_: np.random.Generator) -> Values:
    return np.ones(LENGTH)


def step(random: np.random.Generator) -> Values:
    """One of 2% to 40%, anywhere."""
    return ramp(0.02 * 20 ** random.random(), random.integers(10, LENGTH - 10), 1)(random)


def stairs(random: np.random.Generator) -> Values:
    """Four steps of 5%, 25 commits apart."""
    return np.prod([ramp(0.05, start, 1)(random) for start in range(100, 200, 25)], axis=0)


def simulate(shape: Shape, count: int, seed: int = 0, correlation: float = 0) -> list[list[Change]]:
    """The changes found in each of `count` series of this shape, in 1% noise."""
    random, subjects = np.random.default_rng(seed), []
    for _ in range(count):
        levels = shape(random)
        # Each draw lingers in later points, by `correlation` less at each.
        lingering = correlation ** np.arange(40) * (1 - correlation**2) ** 0.5
        noise = np.convolve(random.normal(0, NOISE, len(levels) + 39), lingering, "valid")
        values = (levels * (1 + noise)).tolist()
        points = [Point(at, "", "ok", value, (value,)) for at, value in enumerate(values)]
        subjects.append(Subject(Timeline.of(points), Rule("lower"), Memo()))
    return [detected.changes for detected in find_changes_in(subjects)]


def is_one_drift(changes: list[Change]) -> bool:
    """The newest point alone may still be a suspect, as in any series."""
    return [change.gradual for change in changes if change.confirmed] == [True]


def has_drift(changes: list[Change]) -> bool:
    return any(change.gradual for change in changes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500, help="how many series of each shape")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    def share(
        label: str, shape: Shape, test: Callable[..., bool], noise: float = 0, **target: float
    ) -> None:
        results = simulate(shape, options.count, options.seed, noise)
        drifts = [change for changes in results for change in changes if change.gradual]
        detail = ""
        if drifts and test is is_one_drift:
            figures = [(d.last_good, d.first_bad, d.after / d.before - 1) for d in drifts]
            detail = "medians: from {:.0f} to {:.0f}, {:+.1%}".format(*np.median(figures, axis=0))
        report(label, 100 * np.mean(list(map(test, results))), detail, **target)

    print("% of simulated ramps that are one drift and no step")
    for total in (0.1, 0.2, 0.36, -0.1):
        share(f"{total:+.0%} from commit 100 to 200", ramp(total), is_one_drift, least=90)
    share("+10% over the newest 100 commits", ramp(0.1, 199), is_one_drift, least=90)
    share("+10% over a whole history of 100", ramp(0.1, 0, 99, 100), is_one_drift, least=90)
    share("+20% over 30 commits", ramp(0.2, commits=30), is_one_drift)
    share("+36% over 300 commits", ramp(0.36, 50, 300, 400), is_one_drift)
    share("+36% over 1,000 commits", ramp(0.36, 50, 1000, 1100), is_one_drift)
    share("+10%, in noise with a correlation of 0.6", ramp(0.1), is_one_drift, 0.6)
    print("% of other simulated series that are called drift")
    share("flat", flat, has_drift, most=1)
    share("flat, in noise with a correlation of 0.6", flat, has_drift, 0.6, most=1)
    share("one step of 2% to 40%", step, has_drift, most=5)
    share("four steps of 5%", stairs, has_drift)


if __name__ == "__main__":
    main()
