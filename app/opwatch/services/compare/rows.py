"""A comparison's rows, of which the many with a plain verdict are made only when read."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from opwatch.analysis.means import MeanSlowdown, mean_slowdown, speed_ratios
from opwatch.services import history
from opwatch.services.compare import incident_links
from opwatch.services.compare.block_rows import BlockRows
from opwatch.services.compare.weighing import weigh
from opwatch.services.policy import rules
from opwatch.store import series, series_kinds
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch_agent.wire import doubt
from opwatch_agent.wire.answers import Difference, Verdict
from opwatch_agent.wire.summary import Failure
from opwatch_agent.wire.text import natural_key

_PART = 1000


@dataclass(frozen=True)
class DeviceRows:
    listed: list[Difference]
    # Their quiet and their plainly changed series are not listed.
    blocks: list[BlockRows]

    @cached_property
    def unlisted_ids(self) -> list[int]:
        parts = (ids for block in self.blocks for ids in (block.quiet_ids, block.changed_ids))
        return [key for ids in parts for key in ids.tolist()]

    @cached_property
    def fails_gate(self) -> bool:
        return any(row.fails_gate for row in self.listed) or any(
            change.is_worse for block in self.blocks for change in block.changes()
        )

    @cached_property
    def mean(self) -> MeanSlowdown:
        unlisted = [block.unlisted_slowdowns() for block in self.blocks]
        return mean_slowdown(speed_ratios(self.listed), np.concatenate([[], *unlisted]).tolist())


class _Outline(NamedTuple):
    """What a row's place and the summaries depend on. It begins as `doubt.urgency` does."""

    passes: bool
    rank: int
    by_size: float
    title: str
    series_id: int
    verdict: Verdict
    is_notable: bool
    failure: Failure | None


class Rows:
    """The most urgent first. The rows that it reads out are linked to their incidents."""

    def __init__(
        self,
        db: Db,
        project: Project,
        ends: tuple[int, int] | None,
        devices: Mapping[str, DeviceRows],
    ) -> None:
        """`ends` are the ids of the base and the head, and `devices` are by name."""
        self._project, self._ends = project, ends
        self._blocks = [block for device in devices.values() for block in device.blocks]
        self._made = {row.series.id: row for device in devices.values() for row in device.listed}
        outlines = sorted([*map(_outline, self._made.values()), *_outlines_of_changes(db, devices)])
        quiet_count = sum(len(block.quiet_ids) for block in self._blocks)
        self._count = len(outlines) + quiet_count
        # The quiet series, which come last, are added when a part first reaches them.
        self._order = [row.series_id for row in outlines]
        self._first_unchanged = sum(not r.passes or r.verdict != "unchanged" for r in outlines)
        self._failing_count = sum(not row.passes for row in outlines)
        notable = (row.series_id for row in outlines if row.is_notable)
        self._notable_ids = list(islice(notable, doubt.MOST_NOTABLE_ROWS))

        # With `failures`, these are all that bears on a verdict or a sentence.
        self.listed = [self._made[key] for key in self._order if key in self._made]
        self.are_all_listed = len(self.listed) == self._count
        self.failures = [row.failure for row in outlines if row.failure]
        self.counts: Counter[str] = Counter(row.verdict for row in outlines)
        self.counts += Counter(unchanged=quiet_count)
        self.notable_counts: Counter[str] = Counter(r.verdict for r in outlines if r.is_notable)

    def __len__(self) -> int:
        return self._count

    def failing(self, db: Db) -> list[Difference]:
        return self.part(db, 0, self._failing_count)

    def notable(self, db: Db) -> list[Difference]:
        """The worst of the rows that fail, are doubtful or lost, or improved."""
        return self.of_series(db, self._notable_ids)

    def part(self, db: Db, start: int = 0, stop: int | None = None) -> list[Difference]:
        order = self._order
        if len(order) < self._count and (stop is None or stop > self._first_unchanged):
            order = self._order = self._with_quiet(db, order)
        return self.of_series(db, order[start:stop])

    def parts(self, db: Db) -> Iterator[list[Difference]]:
        """All of them, a few at a time."""
        return (self.part(db, start, start + _PART) for start in range(0, len(self), _PART))

    def of_series(self, db: Db, ids: Sequence[int]) -> list[Difference]:
        """The rows of those of these series that have one, in the order given."""
        rows = {key: self._made[key] for key in ids if key in self._made}
        if unlisted := [key for key in ids if key not in rows and key in self._block_of]:
            rulebook = rules.of(self._project)
            for stored in series.by_ids(db, unlisted):
                if row := self._block_of[stored.id].row(self._project, stored):
                    rows[stored.id] = weigh(row, rulebook, ())
        return self._linked(db, [rows[key] for key in ids if key in rows])

    @cached_property
    def _block_of(self) -> dict[int, BlockRows]:
        return {key: block for block in self._blocks for key in block.ids.tolist()}

    def _with_quiet(self, db: Db, order: list[int]) -> list[int]:
        """As `doubt.urgency` would have it: the unchanged come last, by title."""
        quiet = (key for block in self._blocks for key in block.quiet_ids.tolist())
        titled = []
        for case in series_kinds.names(db, [*order[self._first_unchanged :], *quiet]):
            title = natural_key(case.title)
            titled += [(title, key) for key in case.series_ids]
        return order[: self._first_unchanged] + [key for _, key in sorted(titled)]

    def _linked(self, db: Db, rows: list[Difference]) -> list[Difference]:
        """Incidents move on without a new revision, so the links are never kept."""
        if not self._ends:
            return rows
        by_id = {row.series.id: row for row in rows}
        trunk = history.of(db, self._project).trunk
        return list((by_id | incident_links.linked(db, trunk, *self._ends, by_id)).values())


def _outline(row: Difference) -> _Outline:
    return _Outline(*doubt.urgency(row), row.verdict, doubt.is_notable(row), Failure.of(row))


def _outlines_of_changes(db: Db, devices: Mapping[str, DeviceRows]) -> Iterator[_Outline]:
    changes = {
        change.series_id: (name, change)
        for name, device in devices.items()
        for block in device.blocks
        for change in block.changes()
    }
    for case in series_kinds.names(db, changes) if changes else ():
        title = natural_key(case.title)
        for key in case.series_ids:
            device, (_, is_worse, size) = changes[key]
            verdict: Verdict = "regression" if is_worse else "improvement"
            failure = Failure(verdict, case.name, case.title, case.metric, device)
            urgency = not is_worse, doubt.rank(verdict), -size, title, key
            yield _Outline(*urgency, verdict, True, failure if is_worse else None)
