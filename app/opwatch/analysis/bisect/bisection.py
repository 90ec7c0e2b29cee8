"""Choosing what a bisection measures next, and knowing when it has its answer.

Builds are dear and reruns cheap, so a doubtful commit is measured again before another is built.
Each decision starts from all the trials, which lets a rerun overturn an earlier wrong turn.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from opwatch.analysis.bisect.trials import (
    MOST_RUNS,
    ROUNDS,
    Assessment,
    Symptom,
    Trial,
    assessments,
    noise,
    repetition,
)

Outcome = Literal["culprit", "range", "two_culprits", "not_repeated"]
# The last good position and the first bad one.
Span = tuple[int, int]

MOST_STEPS = 60
# How many commits of a range may prove untestable or stay in doubt before it is the answer.
MOST_PASSED_OVER = 10
# A change of this many standard deviations shows in a single round.
_OBVIOUS_DEVIATIONS = 10
# Two culprits must explain this share of the change. Otherwise it crept in.
_EXPLAINED = 0.6


@dataclass(frozen=True)
class Decision:
    # What is still under suspicion, or the answer.
    spans: list[Span]
    assessments: dict[int, Assessment] = field(default_factory=dict)
    # Either an outcome, or the positions to measure next, interleaved, and how many times.
    outcome: Outcome | None = None
    measure: tuple[int, ...] = ()
    rounds: int = 0


def decide(symptom: Symptom, last: int, trials: Sequence[Trial]) -> Decision:
    """The next step between position 0, which was good, and `last`, which was bad."""
    steps = len({trial.step for trial in trials})
    ends = repetition(symptom, last, trials)
    if ends == "unsure" and steps < MOST_RUNS // ROUNDS:
        return Decision([(0, last)], measure=(0, last), rounds=rounds_for(symptom))
    if ends != "repeated":
        return Decision([(0, last)], outcome="not_repeated")

    known = assessments(symptom, last, trials)
    spans = _spans(known)
    if steps >= MOST_STEPS:
        return Decision([(spans[0][0], spans[-1][1])], known, "range")

    def measure(positions: list[int], rounds: int) -> Decision:
        ends_too = [] if symptom.kind == "build" else [0, last]
        return Decision(spans, known, None, tuple(sorted(positions + ends_too)), rounds)

    def worth_rerunning(position: int) -> bool:
        return known[position].runs < MOST_RUNS and not _has_failed_lately(position, trials)

    inside = [position for position in known if spans[0][0] < position < spans[-1][1]]
    if unsure := [p for p in inside if known[p].side == "unsure" and worth_rerunning(p)]:
        return measure(unsure, ROUNDS)
    for span in spans:
        if (candidate := _candidate(span, known)) is not None:
            obvious = symptom.kind == "level" and abs(symptom.size) > _OBVIOUS_DEVIATIONS * noise(
                symptom, trials
            )
            return measure([candidate], 1 if obvious else rounds_for(symptom))
    edges = sorted({position for span in spans for position in span})
    if any(not known[position].certain and worth_rerunning(position) for position in edges):
        return measure([position for position in edges if 0 < position < last], ROUNDS)
    return _answer(spans, known)


def rounds_for(symptom: Symptom) -> int:
    return 1 if symptom.kind == "build" else ROUNDS


def _spans(known: dict[int, Assessment]) -> list[Span]:
    bad = min(p for p, assessment in known.items() if assessment.side == "bad")
    good = max(p for p, assessment in known.items() if assessment.side == "good" and p < bad)
    between = [
        p for p, assessment in known.items() if assessment.side == "between" and good < p < bad
    ]
    return [(good, between[0]), (between[-1], bad)] if between else [(good, bad)]


def _candidate(span: Span, known: dict[int, Assessment]) -> int | None:
    """The middle of the widest stretch of the span that has not been tried."""
    good, bad = span
    tried = [position for position in known if good <= position <= bad]
    stretches = [(start, end) for start, end in pairwise(tried) if end - start > 1]
    if not stretches or len(tried) - 2 >= MOST_PASSED_OVER:
        return None

    def weight(stretch: Span) -> float:
        # Commits between two that do not build seldom build.
        start, end = stretch
        return (end - start) * (1 if start == good or end == bad else 0.125)

    return sum(max(stretches, key=weight)) // 2


def _has_failed_lately(position: int, trials: Sequence[Trial]) -> bool:
    """Whether the commit's latest step gave nothing, so that another would be in vain."""
    own = [trial for trial in trials if trial.position == position]
    latest = max(trial.step for trial in own)
    return all(trial.value is None for trial in own if trial.step == latest)


def _answer(spans: list[Span], known: dict[int, Assessment]) -> Decision:
    if len(spans) == 1:
        [(good, bad)] = spans
        return Decision(spans, known, "culprit" if bad - good == 1 else "range")
    if sum(known[bad].share - known[good].share for good, bad in spans) < _EXPLAINED:
        return Decision([(spans[0][0], spans[-1][1])], known, "range")
    return Decision(spans, known, "two_culprits")
