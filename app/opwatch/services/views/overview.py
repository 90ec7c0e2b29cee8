"""Whether anything is wrong in a project."""

from opwatch.services import history
from opwatch.services.history import runs
from opwatch.services.history.runs import RunSummary
from opwatch.services.incidents import status
from opwatch.services.overview import scores
from opwatch.services.views import cases, headlines, lab
from opwatch.services.views.cases import Cases
from opwatch.services.views.headlines import Headlines
from opwatch.services.views.lab import DeviceState
from opwatch.store import incidents
from opwatch.store.browsing import CaseFilter
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Answer

_INCIDENTS = 8
_RUNS = 5


class Overview(Answer):
    branch: str
    head: str | None
    """The newest commit of the default branch that has a run."""
    analysed: bool
    """False while there are runs that the incidents do not yet reflect."""
    incidents: Headlines
    """Those that need attention, and then the improvements that stand."""
    unmeasured: int
    """How many other incidents are unresolved only on series that are no longer measured."""
    cases: Cases
    suites: list[str]
    """Those that have a score."""
    devices: list[DeviceState]
    runs: list[RunSummary]


def of(db: Db, project: Project, page: int, size: int | None) -> Overview:
    known = history.of(db, project)
    measured = known.trunk.measured
    return Overview(
        branch=known.default_branch,
        head=known.trunk.sha(measured[-1]) if measured else None,
        analysed=status.is_analysed(db, project),
        incidents=headlines.listed(db, project, headlines.CURRENT, 1, size and _INCIDENTS),
        unmeasured=len(incidents.listed(db, project.id, headlines.UNMEASURED)),
        cases=cases.ranked(db, project, CaseFilter(), page, size),
        suites=scores.suites(db, project),
        devices=lab.device_states(db, project),
        runs=runs.page(db, project, None, None, _RUNS, None).items,
    )
