"""Replay real histories with planted slowdowns: what the gate catches, and its false failures.

python -m benchmarks.planted cuda-jl.data.js metal-jl.data.js [--last 130] [--skip 0]
"""

import argparse
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchmarks import real_histories
from benchmarks.real_histories import History
from opwatch.analysis.model import Judgement, Rule
from opwatch.analysis.verdicts.decision import Case
from opwatch.analysis.verdicts.judging import judge_together

TARGETS = {1.25: 0.50, 1.5: 0.70, 2: 0.85, 5: 0.99}
MOST_FALSE_FAILURES = 0.04
LEAST_DOUBLINGS_NOTICED = 0.95
DOUBTFUL = 1.1
# How many series are slowed on one branch, unless that would be more than a tenth of them.
PLANTED_TOGETHER = 4


@dataclass
class Tally:
    commits: int = 0
    false_failures: int = 0
    # Each by the factor that was planted.
    planted: Counter[float] = field(default_factory=Counter)
    failed: Counter[float] = field(default_factory=Counter)
    doubtful: Counter[float] = field(default_factory=Counter)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(value + vars(other)[name] for name, value in vars(self).items()))

    def caught(self, factor: float) -> float:
        return self.failed[factor] / self.planted[factor]

    def noticed(self, factor: float) -> float:
        return (self.failed[factor] + self.doubtful[factor]) / self.planted[factor]


def replay(
    history: History, positions: Iterable[int], factors: Sequence[float], branches: int = 1
) -> Tally:
    """Judge each commit as it is, and as branches from the commit before with slowed series."""
    tally = Tally()
    for position in positions:
        measured = real_histories.cases_at(history, position)
        if not measured:
            continue
        cases = [case for case, _ in measured]
        tally.commits += 1
        tally.false_failures += any(
            judged.verdict == "regression" and real_histories.is_gone(case, later)
            for (case, later), judged in zip(measured, judge_together(cases), strict=True)
        )
        chooser = random.Random(position)
        together = min(PLANTED_TOGETHER, max(len(cases) // 10, 1))
        for factor in list(factors) * branches:
            chosen = chooser.sample(range(len(cases)), together)
            branch = [
                _slowed(case, factor) if i in chosen else case for i, case in enumerate(cases)
            ]
            judgements = judge_together(branch)
            for index in chosen:
                tally.planted[factor] += 1
                tally.failed[factor] += judgements[index].verdict == "regression"
                tally.doubtful[factor] += _is_doubtful(judgements[index], cases[index].rule)
    return tally


def _slowed(case: Case, factor: float) -> Case:
    scale = factor if case.rule.better == "lower" else 1 / factor
    values = tuple(value * scale for value in case.head.values)
    return replace(case, head=case.head._replace(value=case.head.value * scale, values=values))


def _is_doubtful(judged: Judgement, rule: Rule) -> bool:
    if judged.verdict != "inconclusive" or judged.ratio is None:
        return False
    return (judged.ratio if rule.better == "lower" else 1 / judged.ratio) >= DOUBTFUL


def _print_row(name: str, shares: Iterable[float]) -> None:
    print(f"{name:26}" + "".join(f"{share:12.1%}" for share in shares))


def _shares(tally: Tally) -> list[float]:
    return [*map(tally.caught, TARGETS), tally.noticed(2), tally.false_failures / tally.commits]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path, help="histories that opwatch imports")
    parser.add_argument("--last", type=int, default=130, help="how many commits to replay")
    parser.add_argument("--skip", type=int, default=0, help="leave out this many newest commits")
    parser.add_argument("--branches", type=int, default=4, help="for each commit and factor")
    arguments = parser.parse_args()

    columns = [*(f"{factor}x" for factor in TARGETS), "2x noticed", "false"]
    print(" " * 26 + "".join(f"{column:>12}" for column in columns))
    total = Tally()
    for path in arguments.files:
        history = real_histories.load(path)
        positions = range(len(history.commits) - arguments.skip)[-arguments.last :]
        tally = replay(history, positions, list(TARGETS), arguments.branches)
        _print_row(path.name, _shares(tally))
        total += tally
    _print_row("all", _shares(total))
    _print_row("target", [*TARGETS.values(), LEAST_DOUBLINGS_NOTICED, MOST_FALSE_FAILURES])
    print(f"{total.commits} commits, and {total.planted[2]} planted slowdowns of each size")
    print("A slowdown is noticed if it fails the gate or is doubtful.")


if __name__ == "__main__":
    main()
