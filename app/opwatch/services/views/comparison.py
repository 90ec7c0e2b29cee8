"""Two commits side by side, with the rows that the API gives."""

from pydantic import Field

from opwatch.services import history
from opwatch.services.compare import comparisons
from opwatch.services.views import commit
from opwatch.services.views.commit import Commit
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Answer, DeviceMean, Difference


class Comparison(Answer):
    base: Commit | None = None
    """The base that was named, or else the head's merge base."""
    head: Commit | None = None
    reason: str = ""
    doubtful: int = 0
    lost: int = 0
    devices: list[DeviceMean] = Field(default_factory=list)
    rows: list[Difference] = Field(default_factory=list)


def of(db: Db, project: Project, base: str | None, head: str | None) -> Comparison:
    """Without a head, it is the default branch's newest measured commit."""
    trunk = history.of(db, project).trunk
    head = head or (trunk.sha(trunk.measured[-1]) if trunk.measured else None)
    if head is None:
        return Comparison()
    head_id = history.get_commit(db, project, head, "head")
    fork = comparisons.fork_of(db, project, base, head_id)
    base_id = fork.line.commits[fork.position] if fork.position >= 0 else 0
    ends = commit.described(db, project, [base_id, head_id])
    whole = comparisons.summarised(db, project, base, head)
    return Comparison(
        base=ends.get(base_id),
        head=ends[head_id],
        reason=whole.reason,
        doubtful=whole.doubtful,
        lost=whole.lost,
        devices=whole.devices,
        rows=whole.items,
    )
