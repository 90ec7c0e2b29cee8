"""Finding the steps in series. docs/internals/detector.md explains the method."""

import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import astuple, dataclass
from itertools import filterfalse, pairwise
from typing import Any, Literal

import numpy as np

from opwatch.analysis.detector.ragged import Rows, Values
from opwatch.analysis.detector.step_fit import Bounds, Fit, Fits
from opwatch.analysis.detector.step_search import (
    LONGEST_WINDOW,
    SHORTEST_END,
    SHORTEST_MIDDLE,
    candidate_indices,
    propose_cuts,
)
from opwatch.analysis.memo import Memo, Question, recall

# A window holds this many points on either side of its candidate, and speaks for the middle ones.
HALF_WINDOW = LONGEST_WINDOW // 2
HALF_MIDDLE = 20
# A step at index i, and every field of it, depends only on values[i - REACH : i + REACH].
REACH = HALF_WINDOW + HALF_MIDDLE
# Every new point changes the windows that reach the end. So that they are few, the candidates this
# near the end share one, of the last REACH points.
SHARED_END = 70

# The evidence that a step needs, about 4.5 standard errors. It sets the rate of false alarms.
EVIDENCE_NEEDED = 20.0
# Real machines wander by less than this share of the level, however quiet they are run to run.
SMALLEST_STEP = 0.01
# They wander further for a moment, so a level that is over sooner than this must differ by more.
LASTING_POINTS = 20

# With more windows at once, the arrays outgrow the processor's cache.
_WINDOWS_AT_ONCE = 400

# What a stretch is to its neighbours.
_Role = Literal["end", "stair", "excursion"]


@dataclass(frozen=True)
class Step:
    """A lasting change of level. Levels and noise are in the unit of the values."""

    # The first point of the new level, and the range that holds it about 99 times in 100.
    index: int
    earliest: int
    latest: int
    before: float
    after: float
    # A robust standard deviation of the points about both levels.
    noise: float


def find_steps(values: Sequence[float] | Values, memo: Memo | None = None) -> list[Step]:
    """The steps in a series of finite values, oldest first."""
    series = np.asarray(values, dtype=np.float64)
    # As a whole, because for one series it takes long even to find the windows.
    question = Question(memo or Memo(), b"series" + series.tobytes(), series)
    (answer,) = recall([question], lambda asked: [list(map(astuple, *find_steps_in(asked)))])
    return [Step(*fields) for fields in answer]


def find_steps_in(
    every_series: Sequence[Sequence[float] | Values],
    memos: Sequence[Memo] | None = None,
    firsts: Sequence[int] | None = None,
) -> list[list[Step]]:
    """`find_steps` for many series at once, which is many times faster than for one at a time.

    With `firsts`, the steps before each series' given index are left out.
    """
    arrays = [np.asarray(values, dtype=np.float64) for values in every_series]
    if not all(np.isfinite(series).all() for series in arrays):
        raise ValueError("steps can be sought only in finite values")
    searched = {key: series for key, series in enumerate(arrays) if len(series) >= 2 * SHORTEST_END}
    candidates = candidate_indices(list(searched.values())) if searched else []
    questions, places = [], []
    for (key, series), centres in zip(searched.items(), candidates, strict=True):
        memo = memos[key] if memos else Memo()
        for start, stop, owned in _windows(centres, len(series), firsts[key] if firsts else 0):
            window = series[start:stop]
            questions.append(Question(memo, b"steps" + window.tobytes(), window))
            places.append((key, start, owned))
    steps: list[list[Step]] = [[] for _ in arrays]
    for (key, start, owned), answer in zip(places, recall(questions, _search), strict=True):
        steps[key] += [
            Step(start + index, start + earliest, start + latest, *levels)
            for index, earliest, latest, *levels in answer
            if start + index in owned
        ]
    return steps


def _windows(candidates: list[int], size: int, first: int) -> Iterator[tuple[int, int, range]]:
    """Each candidate's window, and the indices that it speaks for."""
    # Each window is centred by the data near it, never by its place in the series, and each
    # index is left to its nearest candidate. That is what keeps every decision within REACH.
    for previous, centre, following in _triples([-2 * REACH, *candidates, size + 2 * REACH]):
        low = max(centre - HALF_MIDDLE, (previous + centre) // 2 + 1, first)
        high = min(centre + HALF_MIDDLE, (centre + following) // 2)
        if low <= high:
            start, stop = max(centre - HALF_WINDOW, 0), min(centre + HALF_WINDOW, size)
            if centre >= size - SHARED_END:
                start = max(size - REACH, 0)
            yield start, stop, range(low, high + 1)


def _search(windows: Sequence[Values]) -> Iterator[list[Any]]:
    """For each window, the fields of its steps."""
    for first in range(0, len(windows), _WINDOWS_AT_ONCE):
        batch = windows[first : first + _WINDOWS_AT_ONCE]
        cut = {key: cuts for key, cuts in enumerate(propose_cuts(batch)) if cuts}
        steps = _tested([batch[key] for key in cut], list(cut.values())) if cut else []
        by_key = dict(zip(cut, steps, strict=True))
        yield from (by_key.get(key, []) for key in range(len(batch)))


def _tested(windows: Sequence[Values], proposed: Sequence[list[int]]) -> list[list[Any]]:
    """For each window, the fields of the steps that its proposed cuts come to."""
    rows, values = Rows.joining(windows)
    scaled, units = _near_one(rows, values)
    every_bounds = [
        [start, *(start + cut for cut in cuts), stop]
        for start, stop, cuts in zip(
            rows.starts.tolist(), rows.stops.tolist(), proposed, strict=True
        )
    ]
    _prune_together(scaled, every_bounds)
    steps: list[list[Any]] = [[] for _ in windows]
    if kept := [triple for bounds in every_bounds for triple in _triples(bounds)]:
        fits = Fits(scaled, kept)
        owners = rows.stops.searchsorted(fits.cuts)
        indices = [cuts - rows.starts[owners] for cuts in (fits.cuts, *fits.plausible_cuts())]
        with np.errstate(over="ignore"):
            levels = [figure * units[owners] for figure in (fits.before, fits.after, fits.noise)]
        is_step = ~fits.is_slope()
        columns = (column[is_step].tolist() for column in (owners, *indices, *levels))
        for owner, *fields in zip(*columns, strict=True):
            steps[owner].append(fields)
    return steps


def _near_one(rows: Rows, values: Values) -> tuple[Values, Values]:
    """The values over a power of two, which rounds nothing and keeps their squares in range."""
    sizes, zeros = np.abs(values), rows.count(values == 0)
    typical = sizes[rows.order_in_rows(sizes.argsort())[rows.starts + (rows.lengths + zeros) // 2]]
    units = np.ldexp(0.5, np.frexp(typical)[1])
    with np.errstate(over="ignore"):
        return (values / rows.repeat(units)).clip(-1e40, 1e40), units


def _prune_together(values: Values, every_bounds: list[list[int]]) -> None:
    """Prune each list of bounds in place, making at once the fits that all of them wait for."""
    fits: dict[Bounds, Fit] = {}
    prunings = [_prune(bounds, fits) for bounds in every_bounds]
    while waiting := {pruning: asked for pruning in prunings if (asked := next(pruning, None))}:
        wanted = [triple for asked in waiting.values() for triple in asked]
        fits.update(zip(wanted, Fits(values, wanted).summaries(), strict=True))
        prunings = list(waiting)


def _prune(bounds: list[int], fits: dict[Bounds, Fit]) -> Generator[list[Bounds], None, None]:
    """Settle the cuts and drop the weakest until all are steps. Yields the fits that it lacks."""

    def lacking() -> list[Bounds]:
        # The later ones are needed too, unless a cut moves first.
        return list(filterfalse(fits.__contains__, _triples(bounds)))

    while len(bounds) > 2:
        for i in range(1, len(bounds) - 1):
            triple = bounds[i - 1], bounds[i], bounds[i + 1]
            if triple not in fits:
                yield lacking()
            bounds[i] = fits[triple].likeliest_cut
        if asked := lacking():
            yield asked
        weakest = _weakest([fits[triple] for triple in _triples(bounds)])
        if weakest is None:
            return
        del bounds[weakest + 1]


def _weakest(fits: list[Fit]) -> int | None:
    """Which of these consecutive cuts has the least evidence, among those that are not steps."""
    evidence = [fit.evidence for fit in fits]
    if (least := min(evidence)) <= EVIDENCE_NEEDED:
        return evidence.index(least)
    roles: list[_Role] = ["end", *(_role(*pair) for pair in pairwise(fits)), "end"]
    failing = [i for i, fit in enumerate(fits) if not _matters(fit, roles[i : i + 2])]
    return min(failing, key=evidence.__getitem__, default=None)


def _role(into: Fit, out_of: Fit) -> _Role:
    """A stair lies between the levels beside it, so it cannot be a run of outliers."""
    return "stair" if (into.after > into.before) == (out_of.after > out_of.before) else "excursion"


def _matters(fit: Fit, roles: list[_Role]) -> bool:
    """Whether both levels last long enough, and lie far enough apart, to be called levels."""
    smallest = SMALLEST_STEP
    for points, role in zip(fit.support, roles, strict=True):
        if points < (SHORTEST_MIDDLE if role == "excursion" else SHORTEST_END):
            return False
        if role != "end":
            smallest = max(smallest, SMALLEST_STEP * math.sqrt(LASTING_POINTS / points))
    return abs(fit.after - fit.before) > smallest * max(abs(fit.before), abs(fit.after))


def _triples(bounds: list[int]) -> Iterator[Bounds]:
    return zip(bounds, bounds[1:], bounds[2:], strict=False)
