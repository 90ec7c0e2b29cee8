"""Judging many points at once, each by its own past alone, for the search for changes.

The verdicts are those of `judging.judge`, and a test holds the two equal.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opwatch.analysis.memo import Memo, Question, recall
from opwatch.analysis.model import Point, Rule
from opwatch.analysis.timeline import Timeline
from opwatch.analysis.verdicts.baselines import measure
from opwatch.analysis.verdicts.decision import Case, RunMove, decide
from opwatch.analysis.verdicts.histories import LEAST_HISTORY, Histories, Scale
from opwatch.analysis.verdicts.judging import FALSE_ALARMS, FEWEST_TESTED, HISTORY
from opwatch_agent.wire.answers import Verdict


class Trial(NamedTuple):
    """A head and its history. Each point has a plausible value, and the history is not empty."""

    history: Timeline
    head: Point
    rule: Rule
    memo: Memo


class Finding(NamedTuple):
    # None unless the head is a regression or an improvement.
    change: Verdict | None
    # The baseline's level and noise. Without `levels`, they are 0 for a head that is no change.
    level: float = 0.0
    noise: float = 0.0


def judge_alone(trials: Sequence[Trial], *, levels: bool = False) -> list[Finding]:
    questions = []
    for whole_history, head, rule, memo in trials:
        history = whole_history[-HISTORY:]
        reruns = [(index, history[index].values) for index in _reruns(history)]
        details = reruns, head.value, head.values, head.spread, head.tested, rule, levels
        numbers = history.values.tobytes() + history.spreads[-LEAST_HISTORY:].tobytes()
        trial = Trial(history, head, rule, memo)
        questions.append(Question(memo, repr(details).encode() + numbers, trial))
    return [Finding(*answer) for answer in recall(questions, lambda new: _judge(new, levels))]


def _reruns(history: Timeline) -> list[int]:
    indices: list[int] = (history.runs > 1).nonzero()[0].tolist()
    return indices


def _judge(trials: Sequence[Trial], levels: bool) -> list[list[Any]]:
    by_tested = defaultdict(list)
    for index, trial in enumerate(trials):
        by_tested[max(FEWEST_TESTED, trial.head.tested)].append(index)
    answers: list[list[Any]] = [[None] for _ in trials]
    for tested, indices in by_tested.items():
        alike = [trials[index] for index in indices]
        scales = list(map(_scale, alike))
        baselines, _ = measure(_histories(alike, scales), FALSE_ALARMS / tested, are_siblings=False)
        for row, (index, trial, scale) in enumerate(zip(indices, alike, scales, strict=True)):
            baseline, head = baselines.series(row), trial.head
            # Without reruns, no head is a change unless it lies beyond the reach of the noise.
            is_plain = len(head.values) == trial.history.runs[-1] == 1
            is_near = abs(scale.cost(head.value) - baseline.level) < baseline.own_reach
            if is_plain and is_near and not levels:
                continue
            judged = decide(Case(trial.history, head, trial.rule), scale, baseline, RunMove())
            change = judged.verdict if judged.verdict in ("regression", "improvement") else None
            answers[index] = [change, judged.level, judged.noise]
    return answers


def _scale(trial: Trial) -> Scale:
    reruns = map(trial.history.__getitem__, _reruns(trial.history))
    scale = Scale.of([*reruns, trial.head], trial.rule)
    if scale.unit is None and trial.history.values.min() > 0:
        return scale
    return Scale.of([*trial.history, trial.head], trial.rule)


def _histories(trials: Sequence[Trial], scales: Sequence[Scale]) -> Histories:
    # Rows are always as wide, so that no sum is rounded in a way that depends on the other rows.
    costs = np.full((len(trials), HISTORY), np.nan)
    is_rerun = np.zeros(costs.shape, np.bool_)
    for row, (trial, (sign, unit)) in enumerate(zip(trials, scales, strict=True)):
        values = trial.history.values
        costs[row, -len(values) :] = sign * (np.log(values) if unit is None else values / unit)
        is_rerun[row, -len(values) :] = trial.history.runs > 1
    newest = [list(trial.history[-LEAST_HISTORY:]) for trial in trials]
    ends = Histories.of(newest, [t.head for t in trials], scales)
    # Positions matter only between siblings.
    return replace(ends, costs=costs, is_rerun=is_rerun, positions=np.zeros(costs.shape, np.int64))
