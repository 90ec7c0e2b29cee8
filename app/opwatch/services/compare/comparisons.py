"""Comparing a head with its base. A comparison is kept until its project next changes."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from opwatch.analysis import order
from opwatch.services import history
from opwatch.services.compare import assembling
from opwatch.services.compare.assembling import DeviceComparison
from opwatch.services.compare.head_judge import Fork
from opwatch.services.compare.rows import Rows
from opwatch.services.memo import Memo
from opwatch.store import devices
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch_agent.wire import summary, wording
from opwatch_agent.wire.answers import DeviceMean, DifferencePage


@dataclass(frozen=True)
class Comparison:
    fork: Fork
    # Both are by device id.
    devices: dict[int, DeviceComparison]
    names: dict[int, str]
    rows: Rows

    @cached_property
    def summary(self) -> DifferencePage:
        """What the rows come to, as a page without items."""
        rows = self.rows.listed
        by_name = {
            self.names[key]: device
            for key, device in sorted(self.devices.items(), key=lambda pair: self.names[pair[0]])
            if device.rows.listed or device.rows.unlisted_ids
        }
        lead = ""
        if unmeasured := [name for name, device in by_name.items() if not device.has_head]:
            lead = f"The head has no results from {wording.listing(unmeasured, 'device')}"
        elif self.rows.are_all_listed and all(r.base is None and not r.fails_gate for r in rows):
            lead = "No series has a value at the base to compare with"
        return DifferencePage(
            items=[],
            base=self.fork.sha,
            reason=summary.sentence(rows, lead, failures=self.rows.failures),
            doubtful=sum(row.doubtful for row in rows),
            lost=sum(row.lost for row in rows),
            devices=[
                DeviceMean(device=name, **device.rows.mean._asdict())
                for name, device in by_name.items()
            ],
        )


def _kilobytes(comparison: Comparison) -> int:
    """Roughly. The smallest comparison counts too, because it keeps a commit graph alive."""
    return 20_000 + 3 * len(comparison.rows.listed) + len(comparison.rows)


_recent = Memo(100_000, _kilobytes)


def between(db: Db, project: Project, base: str | None, head: str) -> Comparison:
    """Every series measured at either commit."""
    head_id = history.get_commit(db, project, head, "head")
    fork = fork_of(db, project, base, head_id)
    at_base = fork.line.graph[fork.line.commits[fork.position]].measured if base else ()
    return of(db, project, fork, head_id, also={device for device, _ in at_base})


def of(
    db: Db, project: Project, fork: Fork, head_id: int, also: Collection[int], *, wait: bool = False
) -> Comparison:
    """On each device that measured the head, and those of `also`.

    With `wait`, a suite that one of `also` has not reported is awaited, and so not lost.
    """
    base_id = fork.line.commits[fork.position] if fork.position >= 0 else None

    def compare() -> Comparison:
        compared = assembling.by_device(db, project, fork, head_id, also, wait=wait)
        names = {key: device.name for key, device in devices.of_project(db, project.id).items()}
        ends = None if base_id is None else (base_id, head_id)
        rows = Rows(db, project, ends, {names[key]: own.rows for key, own in compared.items()})
        return Comparison(fork, compared, names, rows)

    key = project.revision, base_id, head_id, frozenset(also), wait and bool(also)
    return _recent.get(db, project, key, compare)


def fork_of(db: Db, project: Project, base: str | None, head_id: int) -> Fork:
    """The base that was named, or else the head's merge base with the default branch."""
    known = history.of(db, project)
    if base:
        base_id = history.get_commit(db, project, base, "base")
        line = known.line_holding(base_id)
        return Fork(line, line.positions[base_id])
    position = order.merge_base(known.trunk, head_id)
    return Fork(known.trunk, -1 if position is None else position)


def marked_if_simulated(project: Project, sentence: str) -> str:
    """A verdict is pasted where no page's banner goes with it."""
    return f"Simulated data. {sentence}" if sentence and project.settings.simulated else sentence
