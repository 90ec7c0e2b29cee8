"""A comparison's rows, of which the many that are plainly unchanged are made only when read."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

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
from opwatch_agent.wire.answers import Difference, Series
from opwatch_agent.wire.text import natural_key

_PART = 1000


@dataclass(frozen=True)
class DeviceRows:
    listed: list[Difference]
    # The blocks whose quiet series are not listed.
    blocks: list[BlockRows]

    @property
    def quiet_count(self) -> int:
        return sum(len(block.quiet_ids) for block in self.blocks)

    @cached_property
    def mean(self) -> MeanSlowdown:
        quiet = [block.quiet_slowdowns() for block in self.blocks]
        return mean_slowdown(speed_ratios(self.listed), np.concatenate([[], *quiet]).tolist())


class Rows:
    """The most urgent first. The rows that it reads out are linked to their incidents."""

    def __init__(
        self, project: Project, ends: tuple[int, int] | None, devices: Collection[DeviceRows]
    ) -> None:
        """`ends` are the ids of the base and the head."""
        self._project, self._ends = project, ends
        self._blocks = [block for device in devices for block in device.blocks]
        self._order: Sequence[int] | None = None
        # Every row but the quiet ones, which bear on no verdict and no sentence.
        self.listed = sorted((row for part in devices for row in part.listed), key=doubt.urgency)
        self.quiet_count = sum(device.quiet_count for device in devices)
        self.counts: Counter[str] = Counter(row.verdict for row in self.listed)
        self.counts += Counter(unchanged=self.quiet_count)

    def __len__(self) -> int:
        return len(self.listed) + self.quiet_count

    def notable(self, db: Db) -> list[Difference]:
        """The worst of the rows that fail, are doubtful or lost, or improved."""
        notable = islice(filter(doubt.is_notable, self.listed), doubt.MOST_NOTABLE_ROWS)
        return self._linked(db, list(notable))

    def part(self, db: Db, start: int = 0, stop: int | None = None) -> list[Difference]:
        if not self.quiet_count or (stop is not None and stop <= self._first_unchanged):
            return self._linked(db, self.listed[start:stop])
        if self._order is None:
            self._order = self._sorted_ids(db)
        return self.of_series(db, self._order[start:stop])

    def parts(self, db: Db) -> Iterator[list[Difference]]:
        """All of them, a few at a time."""
        return (self.part(db, start, start + _PART) for start in range(0, len(self), _PART))

    def of_series(self, db: Db, ids: Sequence[int]) -> list[Difference]:
        """The rows of those of these series that have one, in the order given."""
        rows = {key: self._by_id[key] for key in ids if key in self._by_id}
        if quiet := [key for key in ids if key in self._quiet]:
            rulebook = rules.of(self._project)
            for stored in series.by_ids(db, quiet):
                if row := self._quiet[stored.id].row(self._project, stored):
                    rows[stored.id] = weigh(row, rulebook, ())
        return self._linked(db, [rows[key] for key in ids if key in rows])

    @cached_property
    def _by_id(self) -> dict[int, Difference]:
        return {row.series.id: row for row in self.listed}

    @cached_property
    def _quiet(self) -> dict[int, BlockRows]:
        return {key: block for block in self._blocks for key in block.quiet_ids.tolist()}

    @cached_property
    def _first_unchanged(self) -> int:
        return sum(row.fails_gate or row.verdict != "unchanged" for row in self.listed)

    def _sorted_ids(self, db: Db) -> list[int]:
        """As `doubt.urgency` would have it: the unchanged come last, by title."""
        ids = [row.series.id for row in self.listed]
        unchanged = [*ids[self._first_unchanged :], *self._quiet]
        titled = []
        for suite, name, params, own_ids in series_kinds.names(db, unchanged):
            case: dict[str, Any] = {"suite": suite, "name": name, "params": params}
            title = natural_key(Series.model_construct(**case).title)
            titled += [(title, key) for key in own_ids]
        return ids[: self._first_unchanged] + [key for _, key in sorted(titled)]

    def _linked(self, db: Db, rows: list[Difference]) -> list[Difference]:
        """Incidents move on without a new revision, so the links are never kept."""
        if not self._ends:
            return rows
        by_id = {row.series.id: row for row in rows}
        trunk = history.of(db, self._project).trunk
        return list((by_id | incident_links.linked(db, trunk, *self._ends, by_id)).values())
