"""Making rows from a judged block, and finding the series that need none until they are read."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from opwatch.analysis.model import Judgement, Point
from opwatch.analysis.order import FirstParentLine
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


class QuietSpeeds(NamedTuple):
    suite: str
    # As logarithms.
    slowdowns: Floats
    # As shares of the bases.
    noises: Floats


class BlockRows:
    def __init__(
        self,
        project: Project,
        line: FirstParentLine,
        plain: PlainSeries,
        judged: JudgedBlock,
        moved_controls: Sequence[Judgement],
    ) -> None:
        self.device_id, self.ids, self.kinds = plain.device_id, plain.ids, plain.kinds
        self._epoch, self._shares_build = plain.epoch, plain.shares_build
        self._line, self._judged, self._moved_controls = line, judged, moved_controls
        self._is_quiet = judged.is_unchanged & ~weighing.may_matter(
            rules.of(project), plain.unit, judged.signs, judged.heads, judged.distance
        )
        # The series that are plainly unchanged, and too near their past for any rule to apply.
        self.quiet_ids = plain.ids[self._is_quiet]
        self.listed_ids = plain.ids[~self._is_quiet]

    def quiet_speeds(self) -> Iterator[QuietSpeeds]:
        """What the rows of the quiet times and rates would give to a mean, kind by kind."""
        judged = self._judged
        slowdowns = np.log(judged.heads / judged.bases) * judged.signs.astype(np.float64)
        noises = judged.baselines.noise * judged.levels / judged.bases
        stop = 0
        for kind in self.kinds:
            start, stop = stop, stop + len(kind.ids)
            rows = start + self._is_quiet[start:stop].nonzero()[0]
            if len(rows) and wording.is_speed_of(kind.unit, kind.metric, kind.better):
                yield QuietSpeeds(kind.suite, slowdowns[rows], noises[rows])

    def quiet_slowdowns(self) -> Floats:
        return np.concatenate([[], *(speeds.slowdowns for speeds in self.quiet_speeds())])

    def row(self, project: Project, stored: StoredSeries) -> Difference | None:
        """None if its verdict is not clear without its points. A quiet series' always is."""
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
