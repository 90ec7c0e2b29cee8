"""Judge the analysis by real histories: the incidents that it finds, and the gate replayed.

python -m benchmarks.real_histories cuda-jl.data.js metal-jl.data.js [--charts FOLDER]
"""

import argparse
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from statistics import median

from plotly.subplots import make_subplots

from opwatch import importers
from opwatch.analysis.changes.detection import find_changes
from opwatch.analysis.changes.grouping import Group, Span, cause_of, group
from opwatch.analysis.changes.outcomes import match_recoveries
from opwatch.analysis.model import Change, Point, Rule
from opwatch.analysis.verdicts.decision import Case
from opwatch.analysis.verdicts.judging import judge_together

LATER = 3
SIDE = 10


@dataclass(frozen=True)
class Series:
    name: str
    rule: Rule
    points: list[Point]


@dataclass(frozen=True)
class History:
    commits: list[str]
    series: list[Series]


@dataclass(frozen=True)
class Incident:
    group: Group
    changes: list[tuple[Series, Change]]


@dataclass(frozen=True)
class Replay:
    """Commits, by position."""

    failed: set[int]
    # Failed on at least one slowdown that was gone LATER commits on.
    failed_in_vain: set[int]
    lasting: set[int]
    caught: set[int]


def load(path: Path) -> History:
    """Commits stand in the order in which they were first recorded, and a repeat is a rerun."""
    runs = importers.read(path.read_bytes(), importers.Options(project="history")).complete()
    positions: dict[str, int] = {}
    values = defaultdict(lambda: defaultdict(list))
    for run in runs:
        position = positions.setdefault(run.commit.sha, len(positions))
        for result in run.results:
            if result.status == "ok":
                values[result.name, result.better][position].append(result.value)
    series = [
        Series(name, Rule(better), [Point(at, "", "ok", median(v), tuple(v)) for at, v in points])
        for (name, better), by_position in values.items()
        for points in [sorted(by_position.items())]
    ]
    return History(list(positions), series)


def incidents(history: History) -> list[Incident]:
    spans, members = [], []
    for series in history.series:
        changes = find_changes(series.points, series.rule).changes
        for change, outcome in zip(changes, match_recoveries(changes), strict=True):
            if outcome.kind:
                cause = cause_of(change, is_control=False, controlled=False, control_moved=False)
                spans.append(
                    Span(len(spans), outcome.kind, cause, change.last_good, change.first_bad)
                )
                members.append((series, change))
    return [Incident(grouped, [members[i] for i in grouped.members]) for grouped in group(spans)]


def cases_at(history: History, position: int) -> list[tuple[Case, list[Point]]]:
    """Each series that has a value at this commit and before it, with its later points."""
    measured = []
    for series in history.series:
        index = bisect_left(series.points, position, key=attrgetter("position"))
        if 0 < index < len(series.points) and series.points[index].position == position:
            head, *later = series.points[index : index + SIDE]
            case = Case(series.points[:index], head, series.rule, siblings=series.rule.better)
            measured.append((case, later))
    return measured


def gate_fails(cases: Sequence[Case]) -> list[bool]:
    return [judged.verdict == "regression" for judged in judge_together(cases)]


def plain_rule_fails(cases: Sequence[Case]) -> list[bool]:
    """4.5 robust standard deviations from the median of the last 30 points, given 10."""

    def fails(case: Case) -> bool:
        *costs, head = _costs(case, [*case.history[-30:], case.head])
        level = median(costs)
        sigma = 1.4826 * median(abs(cost - level) for cost in costs)
        return len(costs) >= SIDE and head - level > 4.5 * sigma

    return list(map(fails, cases))


def is_gone(case: Case, later: Sequence[Point]) -> bool:
    """Whether the series is nearer to the median of the SIDE points before, LATER commits on."""
    if len(later) < LATER:
        return False
    *before, head, afterwards = _costs(case, [*case.history[-SIDE:], case.head, later[LATER - 1]])
    return afterwards < (median(before) + head) / 2


def is_lasting(case: Case, later: Sequence[Point]) -> bool:
    """Whether SIDE points from the head on are all slower than the SIDE before, and it by 5%."""
    before, after = _costs(case, case.history[-SIDE:]), _costs(case, [case.head, *later])
    return (
        len(before) == len(after) == SIDE
        and min(after) > max(before)
        and after[0] - max(before) > 0.05 * abs(median(before))
    )


def _costs(case: Case, points: Sequence[Point]) -> list[float]:
    return [point.value if case.rule.better == "lower" else -point.value for point in points]


def replay(history: History, fails: Callable[[Sequence[Case]], list[bool]]) -> Replay:
    """Judge each commit by the ones before it, and check against the ones after it.

    The check uses none of the analysis.
    """
    replayed = Replay(set(), set(), set(), set())
    for position in range(len(history.commits)):
        measured = cases_at(history, position)
        verdicts = fails([case for case, _ in measured])
        for (case, later), has_failed in zip(measured, verdicts, strict=True):
            lasts = is_lasting(case, later)
            if lasts:
                replayed.lasting.add(position)
            if has_failed:
                replayed.failed.add(position)
                if lasts:
                    replayed.caught.add(position)
                if is_gone(case, later):
                    replayed.failed_in_vain.add(position)
    return replayed


def chart(incident: Incident, path: Path) -> None:
    figure = make_subplots(
        len(incident.changes), subplot_titles=[series.name for series, _ in incident.changes]
    )
    for row, (series, change) in enumerate(incident.changes, start=1):
        positions = [point.position for point in series.points]
        values = [point.value for point in series.points]
        figure.add_scatter(x=positions, y=values, mode="markers", row=row, col=1)
        figure.add_vline(change.position - 0.5, row=row, col=1)
    figure.update_layout(height=150 + 200 * len(incident.changes), showlegend=False)
    figure.write_html(path, include_plotlyjs="directory")


def report(path: Path, charts: Path | None) -> None:
    history = load(path)
    total = len(history.commits)
    print(f"{path.name}: {total} commits, {len(history.series)} series")
    detected = incidents(history)
    for kind in ("improvement", "unstable", "regression"):
        print(f"  {kind} incidents: {sum(i.group.kind == kind for i in detected)}")
    for incident in (i for i in detected if i.group.kind == "regression"):
        sha = history.commits[incident.group.first_bad][:7]
        series, change = max(incident.changes, key=lambda pair: _factor(pair[1]))
        print(f"    {sha} {len(incident.changes):3} series, {series.name} ×{_factor(change):.2f}")
        if charts:
            chart(incident, charts / f"{path.stem}-{sha}.html")
    for name, fails in (("gate", gate_fails), ("plain 4.5σ", plain_rule_fails)):
        seen = replay(history, fails)
        print(
            f"  {name}: fails {len(seen.failed) / total:.1%} of commits, "
            f"{len(seen.failed_in_vain) / total:.1%} on a slowdown gone {LATER} commits later; "
            f"catches {len(seen.caught)} of {len(seen.lasting)} lasting regressions"
        )


def _factor(change: Change) -> float:
    low, high = sorted([abs(change.before), abs(change.after)])
    return high / low if low else float("inf")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path, help="histories that opwatch imports")
    parser.add_argument("--charts", type=Path, help="write a page per regression to this folder")
    arguments = parser.parse_args()
    if arguments.charts:
        arguments.charts.mkdir(parents=True, exist_ok=True)
    for path in arguments.files:
        report(path, arguments.charts)
    print("targets: at most 40 regression incidents in CUDA.jl; at most 5% failed in vain")


if __name__ == "__main__":
    main()
