"""The changes of level and the excursions in one stretch of an epoch.

The detector needs several points on both sides of a step. What is too new or too brief for it is
a jump: a point that `judge` calls a change, and that the next points do not take back.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from statistics import median
from typing import NamedTuple

import numpy as np

from opwatch.analysis.changes.flips import CLEAR, held_flips
from opwatch.analysis.changes.outcomes import FLIPS
from opwatch.analysis.changes.scatter import SURROUNDINGS, excursions, local_noise
from opwatch.analysis.detector.drifts import DRIFT_REACH, Drift, find_drifts_in
from opwatch.analysis.detector.step_search import running
from opwatch.analysis.detector.steps import REACH, Step, find_steps, find_steps_in
from opwatch.analysis.memo import Memo
from opwatch.analysis.model import Change, Detected, Point, Rule
from opwatch.analysis.timeline import Timeline
from opwatch.analysis.verdicts.alone import Finding, Trial, judge_alone
from opwatch.analysis.verdicts.baselines import LEAST_HISTORY, STANDS_OFF
from opwatch.analysis.verdicts.judging import HISTORY

BRIEF = 10
"""A jump's level, and its return, are looked for in this many points."""
GROSS = 4.0
"""Three points in a row that differ from all around by this factor are a level, however uneven."""
SPAN = max(max(REACH + SURROUNDINGS, HISTORY) + 4 * BRIEF, DRIFT_REACH)
"""A change depends on no more than this many points on each side."""


class Stretch(NamedTuple):
    """Points that share an epoch and have values."""

    points: Timeline
    rule: Rule
    memo: Memo
    # Only while it is current can the last point be a change on its own.
    is_current: bool
    # How many of its first points are there only as the surroundings of later ones.
    context: int = 0


def find_levels(stretches: Sequence[Stretch]) -> list[Detected]:
    """The changes in each stretch. The costly parts are done for all of them at once."""
    values = [stretch.points.values for stretch in stretches]
    detected = find_steps_in(
        values,
        [stretch.memo for stretch in stretches],
        [stretch.context for stretch in stretches],
    )
    searches = list(map(_Search, stretches, detected))
    findings = iter(judge_alone([trial for search in searches for trial in search.trials()]))
    return [
        search.finish(islice(findings, len(search.suspects)), drifts)
        for search, drifts in zip(searches, find_drifts_in(values), strict=True)
    ]


def same_build(before: Point, after: Point) -> bool | None:
    return not before.builds.isdisjoint(after.builds) if before.builds and after.builds else None


class _Search:
    """The search in one stretch, which goes on once its suspects have their verdicts."""

    def __init__(self, stretch: Stretch, detected: list[Step]) -> None:
        self.stretch, self.points, self.rule = stretch, stretch.points, stretch.rule
        self.local_noise = local_noise(self.points.values)
        self.values: list[float] = self.points.values.tolist()
        self.noise: list[float] = self.local_noise.tolist()
        self.detected = detected
        self.starts = [step.index for step in detected]
        self.suspects = list(self._suspects())

    def trials(self) -> Iterator[Trial]:
        for index in self.suspects:
            yield Trial(self.points[:index], self.points[index], self.rule, self.stretch.memo)

    def finish(self, findings: Iterable[Finding], drifts: Sequence[Drift]) -> Detected:
        values = self.points.values
        steps = [
            step
            for step in self._steps(findings)
            if self.rule.matters(step.before, step.after) and not self._is_part_of(step, drifts)
        ]
        ends = [step.index for step in steps]
        return Detected(
            [*map(self._change, steps), *map(self._gradual_change, drifts)],
            [
                self.points.positions.item(index)
                for index in excursions(values, self.local_noise, self.rule)
                if not _is_between(index, ends)
            ],
        )

    def _steps(self, findings: Iterable[Finding]) -> list[Step]:
        jumps = self._opening() | self._jumps(findings)
        starts = (*self.detected, *jumps.values())
        flips = {flip.index: flip for step in starts for flip in self._flips(step)}
        flips |= held_flips(self.points.values, self.local_noise)
        return [flips.get(step.index, step) for step in self._reconcile(jumps | flips)]

    def _is_part_of(self, step: Step, drifts: Sequence[Drift]) -> bool:
        """Whether a drift accounts for a step. Only a brief or very new one is abrupt in it."""
        index = step.index
        is_abrupt = abs(self.values[index] - self.values[index - 1]) > CLEAR * self.noise[index]
        return not is_abrupt and any(index in drift.covered for drift in drifts)

    def _opening(self) -> dict[int, Step]:
        """A step too near the start for the detector: a jump, judged from the points after it."""
        values = self.values
        if self.stretch.context or len(values) <= LEAST_HISTORY:
            return {}
        for index in (2, 1):
            if abs(values[index] - values[index - 1]) <= STANDS_OFF * self.noise[index]:
                continue
            opening = self.points[:index]
            later = self.points[index : _between(self.starts, index, HISTORY)[1]][::-1]
            if len(later) < LEAST_HISTORY or opening.runs.sum() < 2:
                continue
            judged = judge_alone([Trial(later, at, self.rule, self.stretch.memo) for at in opening])
            if {finding.change for finding in judged} not in ({"regression"}, {"improvement"}):
                continue
            _, level, noise = judged[0]
            step = Step(index, index, index, median(values[:index]), level, noise)
            if abs(values[index - 1] - values[0]) <= 2 * STANDS_OFF * noise:
                return {index: step}
        return {}

    def _jumps(self, findings: Iterable[Finding]) -> dict[int, Step]:
        """The jumps and their returns, by index."""
        jumps: dict[int, Step] = {}
        newest = len(self.values) - 1
        # By where it ends, the first jump of each burst of points that are off the level.
        bursts: dict[int, Step] = {}
        for index, judged in zip(self.suspects, findings, strict=True):
            if not judged.change:
                continue
            # The end of outliers is no change, though it is judged against them.
            if index in bursts and index not in jumps and self._is_back(bursts[index], index):
                continue
            is_rerun = self.points.runs[index] > 1
            jump = Step(index, index, index, judged.level, self.values[index], judged.noise)
            end = None if self._flips(jump) else self._return_from(jump)
            if end is not None:
                is_first = bursts.setdefault(end, jump) is jump
                if not (is_rerun or self._is_distinct(jump, end)):
                    hidden = self._hidden_by(jump, end)
                    jumps |= hidden
                    if hidden or not (is_first and self._is_still_off(jump, end)):
                        continue
                # Only its own verdict makes a regression of the newest point.
                if end < newest or judged.change == "regression":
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
        """The few points worth a verdict: the newest, and those that are repeated and stand out."""
        values, runs = self.values, self.points.runs
        settled = {
            step.index
            for step in self.detected
            if step.earliest == step.latest and self._return_from(step) is None
        }
        for index in self._sudden_moves():
            if index in settled:
                continue
            value, previous = values[index], values[index - 1]
            sign = 1 if value > previous else -1
            start = _between(self.starts, index, BRIEF)[0]
            earlier = [sign * other for other in values[start:index]]
            held = sign * value
            if runs[index] < 2:
                held = min(held, sign * values[index + 1])
                if held <= max(earlier):
                    continue
            if held - min(median(earlier), earlier[-1]) > STANDS_OFF * self.noise[index]:
                yield index
        if len(values) > 1 and (self.stretch.is_current or runs[-1] > 1):
            yield len(values) - 1

    def _sudden_moves(self) -> list[int]:
        """A quick first choice of suspects: the points that jump and may hold their level."""
        values = self.points.values
        previous, value, following = values[:-2], values[1:-1], values[2:]
        is_sudden = np.abs(value - previous) > 2 * self.local_noise[1:-1]
        is_sudden[: max(self.stretch.context - 1, 0)] = False
        earlier = np.concatenate((values[:1].repeat(BRIEF - 1), previous))
        may_hold = self.points.runs[1:-1] > 1
        if len(value):
            may_hold |= np.minimum(value, following) > running(np.maximum, earlier, BRIEF)
            may_hold |= np.maximum(value, following) < running(np.minimum, earlier, BRIEF)
        # Just after a step, only the points since then count as earlier.
        for start in self.starts:
            may_hold[start : start + BRIEF] = True
        indices: list[int] = ((is_sudden & may_hold).nonzero()[0] + 1).tolist()
        return indices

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

    def _is_back(self, jump: Step, index: int) -> bool:
        """Whether this is the return from outliers, in which the detector saw no step."""
        were_outliers = not any(jump.index <= cut < index for cut in self.starts)
        return were_outliers and abs(self.values[index] - jump.before) <= CLEAR * jump.noise

    def _is_still_off(self, jump: Step, end: int) -> bool:
        """Whether the newest points came only part of the way back, too lately for the detector."""
        newest = self.values[end : end + BRIEF]
        if len(newest) == BRIEF or any(jump.index <= cut <= end for cut in self.starts):
            return False
        sign = 1 if jump.after > jump.before else -1
        return all(sign * (value - jump.before) > CLEAR * jump.noise for value in newest)

    def _hidden_by(self, jump: Step, end: int) -> dict[int, Step]:
        """A step that the outliers from `jump` to `end` kept the detector from seeing."""
        index = jump.index
        start = _between(self.starts, index, 2 * SURROUNDINGS)[0]
        stop = _between(self.starts, end, 2 * SURROUNDINGS)[1]
        if end - index < 2 or any(index <= cut <= end for cut in self.starts):
            return {}
        for step in find_steps(self.values[start:index] + self.values[end:stop], self.stretch.memo):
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

    def _change(self, step: Step) -> Change:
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
            confirmed=step.index < len(self.values) - 1 or len(point.values) > 1,
            before=step.before,
            after=step.after,
            noise=step.noise,
            same_build=same_build(good, bad),
        )

    def _gradual_change(self, drift: Drift) -> Change:
        start, end = self.points[drift.start], self.points[drift.end]
        return Change(
            self.rule.kind_of(1 if drift.rises else -1),
            end.position,
            start.position,
            end.position,
            end.epoch,
            end.epoch,
            confirmed=True,
            before=drift.before,
            after=drift.after,
            noise=drift.noise,
            gradual=True,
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
