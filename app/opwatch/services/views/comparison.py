"""Two commits side by side, with the rows that the API gives."""

from pydantic import Field

from opwatch.services import history
from opwatch.services.compare import comparisons, gate
from opwatch.services.views import commit
from opwatch.services.views.commit import Commit
from opwatch.services.views.paging import Paging, paging
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Answer, DeviceMean, Difference, Gate


class Comparison(Answer):
    base: Commit | None = None
    """The base that was named, or else the head's merge base."""
    head: Commit | None = None
    reason: str = ""
    doubtful: int = 0
    lost: int = 0
    devices: list[DeviceMean] = Field(default_factory=list)
    rows: list[Difference] = Field(default_factory=list)
    paging: Paging = paging(1, None, 0)
    counts: dict[str, int] = Field(default_factory=dict)
    """How many series have each verdict, on every page."""
    folded: dict[str, int] = Field(default_factory=dict, exclude=True)
    """The same without those that are notable."""


def of(
    db: Db, project: Project, base: str | None, head: str | None, page: int, size: int | None
) -> Comparison:
    """Without a head, it is the default branch's newest measured commit."""
    trunk = history.of(db, project).trunk
    head = head or (trunk.sha(trunk.measured[-1]) if trunk.measured else None)
    if head is None:
        return Comparison()
    head_id = history.get_commit(db, project, head, "head")
    fork = comparisons.fork_of(db, project, base, head_id)
    base_id = fork.line.commits[fork.position] if fork.position >= 0 else 0
    ends = commit.described(db, project, [base_id, head_id])
    compared = comparisons.between(db, project, base, head)
    whole, rows = compared.summary, compared.rows
    part = paging(page, size, len(rows))
    return Comparison(
        base=ends.get(base_id),
        head=ends[head_id],
        reason=whole.reason,
        doubtful=whole.doubtful,
        lost=whole.lost,
        devices=whole.devices,
        rows=rows.part(db, part.offset, part.end),
        paging=part,
        counts=rows.counts,
        folded=rows.counts - rows.notable_counts,
    )


def failed_gate(db: Db, project: Project, view: Comparison, base: str) -> Gate | None:
    """The gate's answer, if the head is off the default branch and one of these rows fails it.

    A pass is never shown, because only CI knows which devices it requires.
    """
    if view.head is None or not any(row.fails_gate for row in view.rows):
        return None
    head_id = history.get_commit(db, project, view.head.sha, "head")
    if head_id in history.of(db, project).trunk.positions:
        return None
    decided = gate.decide(db, project, view.head.sha, base or None, ()).gate
    return decided if decided.verdict == "fail" else None
