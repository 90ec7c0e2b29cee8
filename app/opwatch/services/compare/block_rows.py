"""Making rows from a judged block, and finding the series that need none until they are read."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from opwatch.analysis.model import Judgement, Point
from opwatch.analysis.order import FirstParentLine
from opwatch.analysis.ratios import MOST_BELIEVABLE_SPEEDUP
from opwatch.analysis.verdicts import judging
from opwatch.analysis.verdicts.arrays import Floats
from opwatch.analysis.verdicts.blocks import JudgedBlock
from opwatch.services.compare import judged_series, weighing
from opwatch.services.compare.judged_series import Ends, Pair
from opwatch.services.compare.plain_series import PlainSeries
from opwatch.services.history.stored_changes import rule_for
from opwatch.services.policy import rules
from opwatch.store.projects import Project
from opwatch.store.series import StoredSeries
from opwatch_agent.wire import wording
from opwatch_agent.wire.answers import Difference

# As a logarithm. Values that lie further apart are no plain change, and their ratio may overflow.
_FARTHEST = np.log(MOST_BELIEVABLE_SPEEDUP)


class Speeds(NamedTuple):
    suite: str
    # As logarithms.
    slowdowns: Floats
    # As shares of the bases.
    noises: Floats


class PlainChange(NamedTuple):
    """A regression that fails the gate, or an improvement, for which no row is made yet."""

    series_id: int
    is_worse: bool
    # As `doubt.worse_by` has it, without the sign.
    size: float


class BlockRows:
    def __init__(
        self,
        project: Project,
        line: FirstParentLine,
        plain: PlainSeries,
        judged: JudgedBlock,
        moved_controls: Sequence[Judgement],
        smallest: Floats,
    ) -> None:
        """`smallest` is each series' smallest change that counts."""
        self.device_id, self.ids, self.kinds = plain.device_id, plain.ids, plain.kinds
        self._epoch, self._shares_build = plain.epoch, plain.shares_build
        self._line, self._judged, self._moved_controls = line, judged, moved_controls
        rulebook = rules.of(project)
        is_free = ~weighing.may_pass_limit(rulebook, plain.unit, judged.signs, judged.heads)
        is_near = ~weighing.may_matter(rulebook, plain.unit, judged.distance)
        self._is_quiet = judged.is_unchanged & is_free & is_near
        self._is_changed = judged.changed_by(smallest) & is_free & (judged.distance < _FARTHEST)
        self._is_changed &= not (moved_controls or plain.shares_build)
        # The series that are plainly unchanged, and too near their past for any rule to apply.
        self.quiet_ids = plain.ids[self._is_quiet]
        # Those that plainly changed, with no rule, control or build to say otherwise.
        self.changed_ids = plain.ids[self._is_changed]
        self.listed_ids = plain.ids[~(self._is_quiet | self._is_changed)]

    def changes(self) -> Iterator[PlainChange]:
        judged, rows = self._judged, self._is_changed
        ratios = judged.heads[rows] / np.array([judged.bases[rows], judged.levels[rows]])
        is_lower_better = judged.signs[rows] > 0
        ratio = np.where(is_lower_better, ratios.max(axis=0), ratios.min(axis=0))
        is_worse, sizes = (ratio > 1) == is_lower_better, np.abs(ratio - 1) / ratio.clip(None, 1)
        return map(PlainChange, self.changed_ids.tolist(), is_worse.tolist(), sizes.tolist())

    def quiet_speeds(self) -> Iterator[Speeds]:
        return self._speeds(self._is_quiet)

    def unlisted_slowdowns(self) -> Floats:
        unlisted = self._speeds(self._is_quiet | self._is_changed)
        return np.concatenate([[], *(speeds.slowdowns for speeds in unlisted)])

    def _speeds(self, is_wanted: NDArray[np.bool_]) -> Iterator[Speeds]:
        """What the rows of these times and rates would give to a mean, kind by kind."""
        judged = self._judged
        slowdowns = np.log(judged.heads / judged.bases) * judged.signs.astype(np.float64)
        noises = judged.baselines.noise * judged.levels / judged.bases
        stop = 0
        for kind in self.kinds:
            start, stop = stop, stop + len(kind.ids)
            rows = start + is_wanted[start:stop].nonzero()[0]
            if len(rows) and wording.is_speed_of(kind.unit, kind.metric, kind.better):
                yield Speeds(kind.suite, slowdowns[rows], noises[rows])

    def row(self, project: Project, stored: StoredSeries) -> Difference | None:
        """None if its verdict is not clear without its points. An unlisted one's always is."""
        index, judged = self._indexes[stored.id], self._judged
        judgement = judged.judgement(index, rule_for(project, stored.item))
        if not judgement or (self._shares_build and judgement.verdict != "unchanged"):
            return None
        base = self._point(judgement.baseline[-1], judged.bases.item(index))
        ends = Ends(stored, base, self._point(0, judged.heads.item(index)), last=base)
        return judged_series.row(self._line, ends, judging.excused(judgement, self._moved_controls))

    def row_from_points(self, pair: Pair) -> Difference:
        baseline = self._judged.baselines.series(self._indexes[pair.ends.stored.id])
        judgement = judging.judge_sibling(pair.case, baseline, self._judged.run)
        judgement = judging.excused(judgement, self._moved_controls)
        return judged_series.row(self._line, pair.ends, judgement)

    @cached_property
    def _indexes(self) -> dict[int, int]:
        return {key: index for index, key in enumerate(self.ids.tolist())}

    def _point(self, position: int, value: float) -> Point:
        return Point(position, self._epoch, "ok", value, (value,))
