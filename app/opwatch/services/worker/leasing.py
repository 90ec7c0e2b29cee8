"""A worker's lease on some of a project's series, which keeps other workers off them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from opwatch.errors import Unavailable
from opwatch.store import leases, projects
from opwatch.store.database import Database, Db
from opwatch.store.projects import Project

# A dead worker's lease lapses after this long. A live one renews it several times sooner.
LEASE_SECONDS = 8
_RENEW_SECONDS = 2


class _Overtaken(Exception):
    """Another worker took the series, or the project's commits changed under the analysis."""


@dataclass(frozen=True)
class Lease:
    database: Database
    project: Project
    holder: str

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep the lease alive for a block, which ends quietly if a `write` finds it lost.

        After a fault the lease is left to lapse, which spaces out the attempts.
        """
        done = threading.Event()
        renewer = threading.Thread(target=self._renew, args=(done,), name="lease", daemon=True)
        renewer.start()
        try:
            yield
        except _Overtaken:
            with self.database.write() as db:
                leases.end(db, self.holder)
        finally:
            done.set()
            renewer.join()

    @contextmanager
    def write(self) -> Iterator[Db]:
        """A transaction that holds the project's lock, if the work is still this worker's."""
        with self.database.write() as db:
            present = projects.by_id(db, self.project.id, lock=True)
            if not present or present.generation != self.project.generation:
                raise _Overtaken
            if not leases.renew(db, self.holder, LEASE_SECONDS):
                raise _Overtaken
            yield db

    def _renew(self, done: threading.Event) -> None:
        while not done.wait(_RENEW_SECONDS):
            with suppress(Unavailable), self.database.write() as db:
                leases.renew(db, self.holder, LEASE_SECONDS)
