"""Judging a head against the points before it: the rule of compare, the gate and incidents."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from statistics import median_low
from typing import NamedTuple

import numpy as np

from opwatch.analysis.model import Judgement, Point, Rule
from opwatch.analysis.verdicts import controls
from opwatch.analysis.verdicts.baselines import Baseline, measure
from opwatch.analysis.verdicts.blocks import Block, JudgedBlock
from opwatch.analysis.verdicts.decision import Case, RunMove, decide
from opwatch.analysis.verdicts.histories import Histories, Scale
from opwatch_agent.wire.answers import Verdict

HISTORY = 100
"""How many earlier points with values a verdict looks at."""
FALSE_ALARMS = 0.003
"""The chance that Gaussian noise alone makes a regression of any of the series tested together."""
FEWEST_TESTED = 200
"""Fewer series count as this many, so that a run and a whole commit are judged alike."""

IMPLAUSIBLE = "a time of 0 is not believable: check that the work still runs"
_CONTROL_MOVED: dict[Verdict, str] = {
    "regression": "the control slowed too: rerun it",
    "improvement": "the control got faster too: rerun it",
}


def has_value(point: Point) -> bool:
    return point.status == "ok" and not math.isnan(point.value)


def judge(history: Sequence[Point], head: Point, rule: Rule) -> Judgement:
    """Judge `head` against the series' points in its epoch, oldest first, ending at the base."""
    return judge_together([Case(history, head, rule)])[0]


class Judged(NamedTuple):
    cases: list[Judgement]
    blocks: dict[Hashable, JudgedBlock]
    # For `excused`, which has yet to be applied to the blocks' series.
    moved_controls: list[Judgement]


def judge_together(cases: Sequence[Case]) -> list[Judgement]:
    """Judge the series that one device measured at a head, with what they say about each other."""
    return judge_with_blocks(cases, {}).cases


def judge_with_blocks(
    cases: Sequence[Case], blocks: Mapping[Hashable, Block], tested: int = 0
) -> Judged:
    """`judge_together`, with more series in a block for each key of siblings.

    `tested` is how many series were tested together with those of the blocks.
    """
    judgements: dict[int, Judgement] = {}
    groups: defaultdict[Hashable, dict[int, tuple[Case, Scale]]] = defaultdict(dict)
    for index, given in enumerate(cases):
        if judgement := _without_statistics(given):
            judgements[index] = judgement
            continue
        case = _with_values(given)
        scale = _scale_of(case)
        is_alone = case.is_control or scale.unit is not None
        groups[None if is_alone else case.siblings][index] = case, scale

    # The series without siblings go first, because the controls are among them.
    if alone := groups.pop(None, {}):
        judgements |= _judge_group(alone, None, tested, None)[0]
    control_rows = [(case, judgements[i]) for i, (case, _) in alone.items() if case.is_control]
    moves, judged_blocks = _control_moves(control_rows), {}
    for key in groups.keys() | blocks.keys():
        of_cases, block = _judge_group(groups[key], blocks.get(key), tested, moves)
        judgements |= of_cases
        if block:
            judged_blocks[key] = block

    moved = [judged for _, judged in control_rows if judged.verdict in _CONTROL_MOVED]
    in_order = [
        judgements[index] if case.is_control else excused(judgements[index], moved)
        for index, case in enumerate(cases)
    ]
    return Judged(in_order, judged_blocks, moved)


def judge_sibling(given: Case, baseline: Baseline, run: RunMove) -> Judgement:
    """Judge a series of a block by its points, where the block alone leaves its verdict open."""
    case = _with_values(given)
    scale = _scale_of(case)
    # A neighbour that the block did not read may be 0, and then its baseline is in another scale.
    return judge_together([case])[0] if scale.unit else decide(case, scale, baseline, run)


def _scale_of(case: Case) -> Scale:
    points = [*case.history, case.head, *case.after_base, *case.before_head, *case.after_head]
    return Scale.of(points, case.rule)


def _with_values(case: Case) -> Case:
    """The case with only the points that measured something."""
    is_plausible = case.rule.is_plausible

    def usable(points: Iterable[Point]) -> Iterable[Point]:
        return (point for point in points if has_value(point) and is_plausible(point.value))

    # A time that has always been 0, such as that of garbage collection, is a true level.
    history = list(islice(usable(reversed(case.history)), HISTORY)) or list(
        islice(filter(has_value, reversed(case.history)), HISTORY)
    )
    neighbours = case.after_base, case.before_head, case.after_head
    return Case(
        history[::-1],
        case.head,
        case.rule,
        case.siblings,
        case.is_control,
        *(list(usable(points)) for points in neighbours),
    )


def _without_statistics(case: Case) -> Judgement | None:
    head, is_plausible = case.head, case.rule.is_plausible
    if head.status == "wrong":
        return Judgement("wrong", "the output failed its check")
    if head.status == "failed":
        return Judgement("failed", "the case failed")
    if head.status == "skipped":
        return Judgement("missing", "the case was skipped")
    if not has_value(head):
        return Judgement("unchanged" if case.history else "new")
    base = next(filter(has_value, reversed(case.history)), None)
    # The median of a run of 0 and a slow rerun would look like a usual time.
    if not is_plausible(median_low(head.values)):
        verdict: Verdict = "new"
        if base:
            verdict = "inconclusive" if is_plausible(base.value) else "unchanged"
        return Judgement(verdict, IMPLAUSIBLE, is_implausible=True)
    return None if base else Judgement("new", "no earlier value in this epoch")


def _judge_group(
    group: dict[int, tuple[Case, Scale]],
    block: Block | None,
    tested: int,
    control_moves: Sequence[float] | None,
) -> tuple[dict[int, Judgement], JudgedBlock | None]:
    """Without `control_moves`, the series are no siblings and each is judged by its own past."""
    parts, head_costs = [], []
    if group:
        cases, scales = zip(*group.values(), strict=True)
        heads = [case.head for case in cases]
        parts.append(Histories.of([case.history for case in cases], heads, scales))
        head_costs = [scale.cost(head.value) for head, scale in zip(heads, scales, strict=True)]
        tested = max(tested, *(head.tested for head in heads))
    if block:
        parts.append(block.histories())
        head_costs += block.costs(block.heads).tolist()
    chance = FALSE_ALARMS / max(FEWEST_TESTED, len(head_costs), tested)
    are_siblings = control_moves is not None
    baselines, past_runs = measure(Histories.joined(parts), chance, are_siblings=are_siblings)

    run = RunMove()
    if past_runs:
        size = float(np.median(head_costs - baselines.level))
        run = _run_move(past_runs, size, chance * len(head_costs), control_moves or ())
    judgements = {
        index: decide(case, scale, baselines.series(row), run)
        for row, (index, (case, scale)) in enumerate(group.items())
    }
    return judgements, JudgedBlock(block, baselines.from_row(len(group)), run) if block else None


def _run_move(
    history: Histories, size: float, chance: float, control_moves: Sequence[float]
) -> RunMove:
    """Judge the median series of a device as one more series."""
    baseline = measure(history, chance, are_siblings=False)[0].series(0)
    costs = [*history.costs[0, -baseline.points :].tolist(), size]
    *earlier, head = (Point(0, "", "ok", cost, (cost,)) for cost in costs)
    judged = decide(Case(earlier, head, Rule("lower")), Scale(1, 1.0), baseline, RunMove())
    is_explained = any(move * size > size**2 / 2 for move in control_moves)
    is_change = judged.verdict in ("regression", "improvement") and not is_explained
    return RunMove(size, abs(size) > baseline.reach, is_change)


def _control_moves(rows: Iterable[tuple[Case, Judgement]]) -> list[float]:
    """How far each control moved, as a cost, if that is more than its noise."""
    return [
        Scale.of([case.head], case.rule).cost(judged.ratio)
        for case, judged in rows
        if judged.ratio
        and judged.level
        and abs(case.head.value - judged.level) > (judged.noise or 0)
    ]


def excused(judged: Judgement, moved_controls: Iterable[Judgement]) -> Judgement:
    """A change is only inconclusive if a control that moved accounts for it."""
    for control in moved_controls:
        if control.verdict == judged.verdict and controls.explains(control.ratio, judged.ratio):
            return replace(judged, verdict="inconclusive", reason=_CONTROL_MOVED[judged.verdict])
    return judged
