"""The changes of level and the excursions in one stretch of an epoch.

The detector needs several points on both sides of a step. What is too new or too brief for it is
a jump: a point that `judge` calls a change, and that the next points do not take back.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from opwatch.analysis.changes.flips import held_flips
from opwatch.analysis.changes.outcomes import FLIPS
from opwatch.analysis.detector.steps import REACH, Step, find_steps
from opwatch.analysis.model import Change, Detected, Point, Rule
from opwatch.analysis.verdicts.baselines import LEAST_HISTORY, STANDS_OFF
from opwatch.analysis.verdicts.judging import HISTORY, judge

BRIEF = 10
"""A jump's level, and its return, are looked for in this many points."""
SURROUNDINGS = 20
"""How many points on each side give the local noise, and show whether a level is rare."""
EXCURSION = 5.0
"""An excursion leaves the level by this many times the local noise."""
EXCURSION_SIDE = 5
"""How many points on each side give the level that an excursion leaves and returns to."""
GROSS = 4.0
"""Three points in a row that differ from all around by this factor are a level, however uneven."""
SPAN = max(REACH + SURROUNDINGS, HISTORY) + 4 * BRIEF
"""A change depends on no more than this many points on each side."""

Floats = NDArray[np.float64]


def find_levels(points: Sequence[Point], rule: Rule, *, is_current: bool) -> Detected:
    """The changes among points that share an epoch and have values.

    The last point can be a change on its own only while the stretch `is_current`.
    """
    if len(points) < 2:
        return Detected([], [])
    array = np.array([point.value for point in points])
    noise = _local_noise(array)
    stretch = _Stretch(points, array.tolist(), noise.tolist(), find_steps(array), rule)
    steps = [step for step in stretch.steps(is_current) if rule.matters(step.before, step.after)]
    ends = [step.index for step in steps]
    return Detected(
        [stretch.change(step) for step in steps],
        [
            points[index].position
            for index in _excursions(array, noise, rule)
            if not _is_between(index, ends)
        ],
    )


def same_build(before: Point, after: Point) -> bool | None:
    return not before.builds.isdisjoint(after.builds) if before.builds and after.builds else None


class _Stretch:
    def __init__(
        self,
        points: Sequence[Point],
        values: list[float],
        noise: list[float],
        detected: list[Step],
        rule: Rule,
    ) -> None:
        self.points = points
        self.values = values
        self.noise = noise
        self.detected = detected
        self.starts = [step.index for step in detected]
        self.rule = rule

    def steps(self, is_current: bool) -> list[Step]:
        jumps = self._opening() | self._jumps(is_current)
        starts = (*self.detected, *jumps.values())
        flips = {flip.index: flip for step in starts for flip in self._flips(step)}
        flips |= held_flips(self.values, self.noise)
        return [flips.get(step.index, step) for step in self._reconcile(jumps | flips)]

    def _opening(self) -> dict[int, Step]:
        """A step too near the start for the detector: a jump, judged from the points after it."""
        values = self.values
        for index in (2, 1):
            opening = self.points[:index]
            stop = _between(self.starts, index, HISTORY)[1]
            later = self.points[index:stop][::-1]
            if (
                len(later) < LEAST_HISTORY
                or sum(len(point.values) for point in opening) < 2
                or abs(values[index] - values[index - 1]) <= STANDS_OFF * self.noise[index]
            ):
                continue
            judged = [judge(later, point, self.rule) for point in opening]
            if {judgement.verdict for judgement in judged} not in ({"regression"}, {"improvement"}):
                continue
            level, noise = judged[0].level, judged[0].noise
            assert level is not None
            assert noise is not None
            step = Step(index, index, index, median(values[:index]), level, noise)
            if abs(values[index - 1] - values[0]) <= 2 * STANDS_OFF * noise:
                return {index: step}
        return {}

    def _jumps(self, is_current: bool) -> dict[int, Step]:
        """The jumps and their returns, by index."""
        jumps: dict[int, Step] = {}
        newest = len(self.values) - 1
        for index in (*self._suspects(), newest):
            is_rerun = len(self.points[index].values) > 1
            if index == newest and not (is_current or is_rerun):
                continue
            history = self.points[max(index - HISTORY, 0) : index]
            judged = judge(history, self.points[index], self.rule)
            if judged.verdict not in ("regression", "improvement"):
                continue
            assert judged.level is not None
            assert judged.noise is not None
            jump = Step(index, index, index, judged.level, self.values[index], judged.noise)
            end = None if self._flips(jump) else self._return_from(jump)
            if end is not None:
                if not (is_rerun or self._is_distinct(jump, end)):
                    jumps |= self._hidden_by(jump, end)
                    continue
                # Only its own verdict makes a regression of the newest point.
                if end < newest or judged.verdict == "regression":
                    jumps[end] = Step(end, end, end, jump.after, jump.before, jump.noise)
            jumps[index] = jump
        return jumps

    def _flips(self, step: Step) -> list[Step]:
        """Every crossing, if a steady series starts here to flip between just two levels."""
        index, values = step.index, self.values
        levels = step.before, values[index]
        near = abs(levels[1] - levels[0]) / 5
        # A shorter calm at a series' start is too often two modes and chance.
        if index < SURROUNDINGS:
            return []
        if any(abs(value - step.before) >= near for value in values[index - BRIEF : index]):
            return []
        flips = []
        for at, value in enumerate(values[index : index + SURROUNDINGS], start=index):
            if abs(value - levels[1]) < near:
                flips.append(Step(at, at, at, *levels, self.noise[index]))
                levels = levels[::-1]
            elif abs(value - levels[0]) >= near:
                break
        return flips if len(flips) >= FLIPS else []

    def _suspects(self) -> Iterator[int]:
        """The few points worth a verdict: repeated, and clear of the points before them."""
        values = self.values
        settled = {
            step.index
            for step in self.detected
            if step.earliest == step.latest and self._return_from(step) is None
        }
        for index in range(1, len(values) - 1):
            value, previous = values[index], values[index - 1]
            if abs(value - previous) <= 2 * self.noise[index] or index in settled:
                continue
            sign = 1 if value > previous else -1
            start = _between(self.starts, index, BRIEF)[0]
            earlier = [sign * other for other in values[start:index]]
            held = sign * value
            if len(self.points[index].values) < 2:
                held = min(held, sign * values[index + 1])
                if held <= max(earlier):
                    continue
            if held - min(median(earlier), earlier[-1]) > STANDS_OFF * self.noise[index]:
                yield index

    def _return_from(self, jump: Step) -> int | None:
        """Where the series goes back to the old level for good, if it does so soon."""
        later = self.values[jump.index : jump.index + BRIEF + 2]
        back = [abs(value - jump.before) < abs(value - jump.after) for value in later]
        ends = (i for i in range(1, min(len(back), BRIEF + 1)) if all(back[i : i + 2]))
        return next((jump.index + offset for offset in ends), None)

    def _is_distinct(self, jump: Step, end: int) -> bool:
        """Whether a brief level is steady and seen nowhere nearby, unlike outliers in a row."""
        inside = self.values[jump.index : end]
        size = jump.after - jump.before
        start = _between(self.starts, jump.index, SURROUNDINGS)[0]
        stop = _between(self.starts, end, SURROUNDINGS)[1]
        outside = self.values[start : jump.index] + self.values[end:stop]
        if len(inside) > 2 and _are_far_apart(inside, outside):
            return True
        return (
            len(inside) > 1
            and max(inside) - min(inside) <= max(2 * STANDS_OFF * jump.noise, abs(size) / 10)
            and all((value - jump.before) / size < 1 / 3 for value in outside)
        )

    def _hidden_by(self, jump: Step, end: int) -> dict[int, Step]:
        """A step that the outliers from `jump` to `end` kept the detector from seeing."""
        index = jump.index
        start = _between(self.starts, index, 2 * SURROUNDINGS)[0]
        stop = _between(self.starts, end, 2 * SURROUNDINGS)[1]
        if end - index < 2 or any(index <= cut <= end for cut in self.starts):
            return {}
        for step in find_steps(self.values[start:index] + self.values[end:stop]):
            if step.earliest == step.latest == index - start:
                # Outliers that went the same way are more likely its beginning than chance.
                begins = index if (step.after > step.before) == (jump.after > jump.before) else end
                return {begins: replace(step, index=begins, earliest=index, latest=begins)}
        return {}

    def _reconcile(self, jumps: dict[int, Step]) -> list[Step]:
        """All the steps, less those that the detector put beside a jump that explains them."""
        steps = {step.index: step for step in self.detected} | jumps
        cuts = sorted(steps)
        crowded = {cut for cut in cuts if any(abs(cut - index) <= BRIEF for index in jumps)}
        for cut in crowded - jumps.keys():
            step, local = steps[cut], self._relevel(steps[cut], cuts)
            size = step.after - step.before
            needed = min(max(abs(size) / 4, 2 * STANDS_OFF * step.noise), abs(size) * 3 / 4)
            if (local.after - local.before) * (1 if size > 0 else -1) < needed:
                del steps[cut]
        cuts = sorted(steps)
        return [self._relevel(steps[cut], cuts) if cut in crowded else steps[cut] for cut in cuts]

    def _relevel(self, step: Step, cuts: list[int]) -> Step:
        index = step.index
        start, stop = _between(cuts, index, BRIEF)
        return replace(
            step,
            earliest=max(step.earliest, start + 1),
            latest=min(step.latest, stop - 1),
            before=median(self.values[start:index]),
            after=median(self.values[index:stop]),
        )

    def change(self, step: Step) -> Change:
        point = self.points[step.index]
        last_good = max(step.earliest - 1, 0)
        # A point that is already well on its way to the new level clears no commit.
        size, early = step.after - step.before, self.values[last_good] - step.before
        if last_good and early / size > 1 / 3 and abs(early) > 2 * step.noise:
            last_good -= 1
        good = self.points[last_good]
        bad = self.points[step.latest]
        return Change(
            self.rule.kind_of(step.after - step.before),
            point.position,
            good.position,
            bad.position,
            point.epoch,
            point.epoch,
            confirmed=point is not self.points[-1] or len(point.values) > 1,
            before=step.before,
            after=step.after,
            noise=step.noise,
            same_build=same_build(good, bad),
        )


def _between(cuts: list[int], index: int, most: int) -> tuple[int, int]:
    """The nearest cut on each side of `index`, or `most` points away if that is nearer."""
    earlier, later = bisect_left(cuts, index), bisect_right(cuts, index)
    return (
        max(cuts[earlier - 1] if earlier else 0, index - most),
        min([*cuts[later : later + 1], index + most]),
    )


def _are_far_apart(some: Sequence[float], others: Sequence[float]) -> bool:
    lower, upper = sorted([some, others], key=min)
    return min(lower) > 0 and min(upper) >= GROSS * max(lower)


def _is_between(index: int, cuts: list[int]) -> bool:
    """Whether a point is part of a brief level that is reported as two changes."""
    later = bisect_right(cuts, index)
    return 0 < later < len(cuts) and cuts[later] - cuts[later - 1] <= BRIEF


def _rolling_median(values: Floats, width: int) -> Floats:
    return np.sort(sliding_window_view(values, width))[:, width // 2]


def _local_noise(values: Floats) -> Floats:
    """The noise around each point, from differences of neighbours, which steps hardly disturb."""
    differences = np.abs(np.diff(values))
    if len(differences) < 3:
        return np.zeros(len(values))
    padded = np.pad(differences, SURROUNDINGS, mode="reflect")
    # The median difference of Gaussian neighbours is 0.95 standard deviations.
    return _rolling_median(padded, 2 * SURROUNDINGS) / 0.95


def _excursions(values: Floats, noise: Floats, rule: Rule) -> list[int]:
    sides = _rolling_median(np.pad(values, EXCURSION_SIDE, mode="edge"), EXCURSION_SIDE)
    before, after = sides[: len(values)], sides[EXCURSION_SIDE + 1 :]
    size = np.minimum(np.abs(values - before), np.abs(values - after))
    least = np.maximum(EXCURSION * noise, rule.smallest * np.abs(before))
    indices: list[int] = np.flatnonzero(
        (size > least) & (np.abs(after - before) < size / 2)
    ).tolist()
    return indices
