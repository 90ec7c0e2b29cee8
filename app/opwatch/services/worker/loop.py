"""The worker: it claims and analyses projects that have a backlog, and sends notifications."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from opwatch.errors import Unavailable
from opwatch.services import jobs
from opwatch.services.notifications import events, outbox
from opwatch.services.worker.backlog_pass import catch_up
from opwatch.store import backlog, projects
from opwatch.store.database import Database, Db
from opwatch.store.projects import Project

# A dead worker's claim lapses after this long. A live one renews it several times sooner.
CLAIM_SECONDS = 8
_RENEW_SECONDS = 2
_IDLE_SECONDS = 0.2
_RETRY_SECONDS = 1
_NOTIFY_SECONDS = 1
_SENDERS = 4

log = logging.getLogger(__name__)


class _Overtaken(Exception):
    """Another worker took the project, or its commits changed under the analysis."""


def work(database: Database, stop: threading.Event) -> None:
    """Analyse until told to stop. One project's fault does not hold up the others."""
    _repeat("Analysis", lambda: step(database), _IDLE_SECONDS, stop)


def start_notifying(database: Database, public_url: str, stop: threading.Event) -> None:
    """On threads of their own, so that a slow receiver stalls neither analysis nor the others."""
    tasks: list[Callable[[], bool | None]] = [lambda: events.sweep(database)]
    tasks += [lambda: outbox.send_next(database, public_url)] * _SENDERS
    for task in tasks:
        arguments = ("Notifying", task, _NOTIFY_SECONDS, stop)
        threading.Thread(target=_repeat, args=arguments, name="notify", daemon=True).start()


def _repeat(name: str, task: Callable[[], bool | None], idle: float, stop: threading.Event) -> None:
    """The task returns whether to go on at once."""
    while not stop.is_set():
        try:
            if not task():
                stop.wait(idle)
        except Unavailable as error:
            log.warning("%s is waiting: %s", name, error)
            stop.wait(_RETRY_SECONDS)
        except Exception:
            log.exception("%s failed, and will be tried again", name)
            stop.wait(_RETRY_SECONDS)


def drain(database: Database) -> None:
    """Analyse everything that no other worker holds, and fill the outbox."""
    while step(database):
        pass
    events.sweep(database)


def wait_for_analysis(database: Database, project: Project) -> None:
    """Analyse a project up to this revision, or wait while another worker does."""
    while True:
        with database.read() as db:
            if not backlog.is_short_of(db, project):
                return
        if not _analyse(database, project.id):
            time.sleep(_IDLE_SECONDS)


def step(database: Database) -> bool:
    """Make one pass over one project. False if there was none to make."""
    with database.read() as db:
        waiting = backlog.unclaimed_projects(db)
    return any(_analyse(database, project_id) for project_id in waiting)


def _analyse(database: Database, project_id: int) -> bool:
    """False if another worker holds the project."""
    holder = secrets.token_hex(8)
    with database.write() as db:
        if not backlog.claim(db, project_id, holder, CLAIM_SECONDS):
            return False

    @contextmanager
    def write(project: Project) -> Iterator[Db]:
        with database.write() as db:
            present = projects.by_id(db, project.id, lock=True)
            if not present or present.generation != project.generation:
                raise _Overtaken
            if not backlog.renew(db, project.id, holder, CLAIM_SECONDS):
                raise _Overtaken
            yield db

    with _renewing(database, project_id, holder), suppress(_Overtaken):
        catch_up(database, project_id, write, then=_follow_up)
    # After a fault the claim is left to lapse, which spaces out the attempts.
    with database.write() as db:
        backlog.renew(db, project_id, holder, 0)
    return True


def _follow_up(db: Db, project: Project) -> None:
    """Act on a project's incidents, in the transaction that brought them up to date."""
    jobs.advance(db, project)
    events.announce(db, project)


@contextmanager
def _renewing(database: Database, project_id: int, holder: str) -> Iterator[None]:
    done = threading.Event()

    def renew() -> None:
        while not done.wait(_RENEW_SECONDS):
            with suppress(Unavailable), database.write() as db:
                backlog.renew(db, project_id, holder, CLAIM_SECONDS)

    thread = threading.Thread(target=renew, name="claim", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
