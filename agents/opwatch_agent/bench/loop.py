"""The one measuring loop, for built-in suites and users' benchmarks: warm up, batch, sample."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

WARM_UPS = 3
SLOW_CALL_SECONDS = 1.0
CASE_SECONDS = 10.0
FEWEST_SAMPLES = 3
# Starting a sample and reading a clock cost some microseconds, which must stay under 2% of it.
SHORTEST_SAMPLE_SECONDS = 1e-3
MOST_CALLS = 10_000
# Code that tunes itself gets this long to do so, and clocks and thread pools to wake up.
TUNING_SECONDS = 0.1
# Code that is this much faster after its samples than before them was still warming up.
_STILL_WARMING = 1.5
_MOST_RETAKES = 3

Progress = Callable[[], None]


@dataclass
class Subject:
    """One piece of code to time, and its samples."""

    run: Callable[[int, int], float]
    """Given the repetition, makes that many calls, waits for them and returns their seconds."""
    one_call: bool = False
    """A sample must be a single call."""
    tunes_itself: bool = False
    """Its early calls may compile or autotune. A built-in kernel has done that when prepared."""
    before_sample: Callable[[int], None] = lambda repetition: None
    after_sample: Callable[[int], None] = lambda repetition: None

    calls: int = field(default=1, init=False)
    """How many calls make a sample."""
    seconds: list[float] = field(default_factory=list, init=False)
    """The time of one call in each sample."""


def measure(subjects: Sequence[Subject], samples: int, exact: bool, progress: Progress) -> None:
    """Warm the subjects up and sample them in turns. Unless `exact`, slow ones get fewer."""
    for _ in range(1 + _MOST_RETAKES):
        estimates = [_warm_up(subject, progress) for subject in subjects]
        _take_samples(subjects, samples, exact, progress)
        if not any(map(_was_still_warming, subjects, estimates)):
            return


def _warm_up(subject: Subject, progress: Progress) -> float:
    """Chooses how many calls make a sample, and returns the time of one."""
    fastest = math.inf
    tuned_at = time.monotonic() + TUNING_SECONDS
    for _ in range(WARM_UPS):
        fastest = min(fastest, subject.run(0, 1))
        progress()
        if fastest > SLOW_CALL_SECONDS:
            break
    while subject.tunes_itself and time.monotonic() < tuned_at:
        fastest = min(fastest, subject.run(0, 1))
    calls = 1
    # A lone short call is mostly overhead, so the estimate is tried and corrected.
    while not subject.one_call and fastest < SHORTEST_SAMPLE_SECONDS and calls < MOST_CALLS:
        wanted = 1.2 * calls * SHORTEST_SAMPLE_SECONDS / max(fastest, 1e-9)
        calls = min(math.ceil(wanted), MOST_CALLS)
        fastest = subject.run(0, calls)
    subject.calls, subject.seconds = calls, []
    return fastest / calls


def _take_samples(
    subjects: Sequence[Subject], samples: int, exact: bool, progress: Progress
) -> None:
    spent = 0.0
    for repetition in range(samples):
        if not exact and repetition >= FEWEST_SAMPLES and spent > CASE_SECONDS:
            break
        # The order alternates, so that no subject always meets what another left in the cache.
        for subject in reversed(subjects) if repetition % 2 else subjects:
            subject.before_sample(repetition)
            started = time.monotonic()
            subject.seconds.append(subject.run(repetition, subject.calls) / subject.calls)
            spent += time.monotonic() - started
            progress()
            subject.after_sample(repetition)


def _was_still_warming(subject: Subject, estimate: float) -> bool:
    latest = statistics.median(subject.seconds[-FEWEST_SAMPLES:])
    return subject.tunes_itself and estimate > _STILL_WARMING * latest
