"""The worker's loops: one passes over the projects that have a backlog, and others notify."""

import logging
import threading
import time
from collections.abc import Callable

from opwatch.errors import Unavailable
from opwatch.services import jobs
from opwatch.services.incidents import mutes
from opwatch.services.notifications import events, outbox
from opwatch.services.worker import backlog_pass
from opwatch.store import backlog, projects
from opwatch.store.database import Database
from opwatch.store.jobs import projects_with_open_work
from opwatch.store.projects import Project

_IDLE_SECONDS = 0.2
_RETRY_SECONDS = 1
_NOTIFY_SECONDS = 1
_EXPIRY_SECONDS = 30
_MUTE_SECONDS = 5
_SENDERS = 4

log = logging.getLogger(__name__)


def work(database: Database, stop: threading.Event) -> None:
    """Analyse until told to stop. One project's fault does not hold up the others."""
    expiry = threading.Thread(target=_keep_expiring, args=(database, stop), daemon=True)
    expiry.start()
    arguments = ("Ending mutes", lambda: mutes.expire(database), _MUTE_SECONDS, stop)
    threading.Thread(target=_repeat, args=arguments, name="mutes", daemon=True).start()
    _repeat("Analysis", lambda: step(database), _IDLE_SECONDS, stop)
    expiry.join()


def _keep_expiring(database: Database, stop: threading.Event) -> None:
    # Agents that outlasted a stop of the server get the time to renew their leases first.
    stop.wait(_EXPIRY_SECONDS)
    _repeat("Expiring jobs", lambda: expire_jobs(database), _EXPIRY_SECONDS, stop)


def expire_jobs(database: Database) -> None:
    """End lapsed leases and requests, which nothing else does while no agent calls."""
    with database.read() as db:
        project_ids = projects_with_open_work(db)
    for project_id in project_ids:
        with database.write() as db:
            if project := projects.by_id(db, project_id, lock=True):
                jobs.expire(db, project)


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
    mutes.expire(database)
    while step(database):
        pass
    events.sweep(database)


def wait_for_analysis(database: Database, project: Project) -> None:
    """Analyse a project up to this revision, or wait while another worker does."""
    while True:
        with database.read() as db:
            if not backlog.is_behind(db, project):
                return
        if not backlog_pass.run(database, project.id):
            time.sleep(_IDLE_SECONDS)


def step(database: Database) -> bool:
    """Make one pass over one project. False if there was none to make."""
    with database.read() as db:
        waiting = backlog.unclaimed_projects(db)
    return any(backlog_pass.run(database, project_id) for project_id in waiting)
