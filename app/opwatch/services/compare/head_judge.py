"""The statistical verdict on every series that a head measured, before any policy applies."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opwatch.analysis.order import FirstParentLine
from opwatch.analysis.verdicts.judging import Judged, judge_with_blocks
from opwatch.services.compare import judged_series, weighing
from opwatch.services.compare.block_rows import BlockRows
from opwatch.services.compare.judged_series import Pair
from opwatch.services.compare.plain_series import PlainSeries
from opwatch.services.history import points
from opwatch.services.history.points import Points
from opwatch.store import series
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.runs import StoredRun
from opwatch.store.series import StoredSeries
from opwatch_agent.wire.answers import Difference

# Points take far more memory than rows, so a block's are read for this many series at a time.
_SERIES_AT_ONCE = 1000


@dataclass(frozen=True)
class Fork:
    """Where the search for each device's base begins: a position on a line, or -1 for nowhere."""

    line: FirstParentLine
    position: int

    @property
    def sha(self) -> str | None:
        return self.line.sha(self.position) if self.position >= 0 else None


@dataclass(frozen=True)
class HeadJudge:
    db: Db
    project: Project
    fork: Fork
    head_id: int
    head_runs: Sequence[StoredRun]
    # The patterns of the head's acceptances.
    accepted: Sequence[str]

    def points(self, wanted: Sequence[StoredSeries]) -> Points:
        alone = FirstParentLine(self.fork.line.graph, [self.head_id], [])
        return points.of_runs(self.db, alone, wanted, self.head_runs)

    def pairs(self, wanted: Sequence[StoredSeries], at_head: Points, at_base: Points) -> list[Pair]:
        line, position = self.fork.line, self.fork.position
        return judged_series.pairs(
            self.db, self.project, line, position, self.head_id, wanted, at_head, at_base
        )

    def judge(
        self, pairs: Sequence[Pair], plain: Sequence[PlainSeries]
    ) -> tuple[dict[int, Difference], dict[int, list[BlockRows]]]:
        """The pairs' rows by series id, and the judged blocks by device id."""
        together: defaultdict[tuple[int, str], tuple[list[Pair], list[PlainSeries]]]
        together = defaultdict(lambda: ([], []))
        for pair in pairs:
            together[pair.ends.stored.device_id, pair.ends.head.epoch][0].append(pair)
        for part in plain:
            together[part.device_id, part.epoch][1].append(part)
        line, tested = self.fork.line, len(pairs) + sum(len(part.ids) for part in plain)
        rows, blocks = {}, {}
        for (device, _), (own_pairs, parts) in together.items():
            cases = [pair.case for pair in own_pairs]
            judged = judge_with_blocks(cases, {part.unit: part.block for part in parts}, tested)
            for (ends, _), judgement in zip(own_pairs, judged.cases, strict=True):
                rows[ends.stored.id] = judged_series.row(line, ends, judgement)
            if parts:
                blocks[device] = [self._block_rows(part, judged) for part in parts]
        return rows, blocks

    def _block_rows(self, plain: PlainSeries, judged: Judged) -> BlockRows:
        block, smallest = judged.blocks[plain.unit], np.zeros(len(plain.ids))
        smallest[block.is_changed] = weighing.smallest_changes(
            self.db, self.project, self.accepted, plain.ids[block.is_changed]
        )
        line = self.fork.line
        return BlockRows(self.project, line, plain, block, judged.moved_controls, smallest)

    def listed_rows(
        self, blocks: Mapping[int, list[BlockRows]]
    ) -> defaultdict[int, list[Difference]]:
        """By device id, the rows of the blocks' series that need one at once."""
        block_of = {
            key: block
            for own_blocks in blocks.values()
            for block in own_blocks
            for key in block.listed_ids.tolist()
        }
        rows: defaultdict[int, list[Difference]] = defaultdict(list)
        unclear = []
        for stored in series.by_ids(self.db, block_of):
            if row := block_of[stored.id].row(self.project, stored):
                rows[stored.device_id].append(row)
            else:
                unclear.append(stored)
        for start in range(0, len(unclear), _SERIES_AT_ONCE):
            wanted = unclear[start : start + _SERIES_AT_ONCE]
            for pair in self.pairs(wanted, self.points(wanted), {}):
                stored = pair.ends.stored
                rows[stored.device_id].append(block_of[stored.id].row_from_points(pair))
        return rows
