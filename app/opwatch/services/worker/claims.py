"""A worker's claim on a project, which keeps other workers off it while this one lives."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from opwatch.errors import Unavailable
from opwatch.store import backlog, projects
from opwatch.store.database import Database, Db
from opwatch.store.projects import Project

# A dead worker's claim lapses after this long. A live one renews it several times sooner.
CLAIM_SECONDS = 8
_RENEW_SECONDS = 2


class _Overtaken(Exception):
    """Another worker took the project, or its commits changed under the analysis."""


@dataclass(frozen=True)
class Claim:
    database: Database
    project_id: int
    holder: str

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep the claim alive for a block, and end it afterwards.

        The block ends quietly at the first `write` that finds the claim lost.
        """
        done = threading.Event()
        renewer = threading.Thread(target=self._renew, args=(done,), name="claim", daemon=True)
        renewer.start()
        try:
            with suppress(_Overtaken):
                yield
        finally:
            done.set()
            renewer.join()
        # After a fault the claim is left to lapse, which spaces out the attempts.
        with self.database.write() as db:
            backlog.renew(db, self.project_id, self.holder, 0)

    @contextmanager
    def write(self, project: Project) -> Iterator[Db]:
        """A transaction that holds the project's lock, if the work is still this worker's."""
        with self.database.write() as db:
            present = projects.by_id(db, project.id, lock=True)
            if not present or present.generation != project.generation:
                raise _Overtaken
            if not backlog.renew(db, project.id, self.holder, CLAIM_SECONDS):
                raise _Overtaken
            yield db

    def _renew(self, done: threading.Event) -> None:
        while not done.wait(_RENEW_SECONDS):
            with suppress(Unavailable), self.database.write() as db:
                backlog.renew(db, self.project_id, self.holder, CLAIM_SECONDS)


def take(database: Database, project_id: int) -> Claim | None:
    """Claim a project. The answer is None if another worker holds it."""
    holder = secrets.token_hex(8)
    with database.write() as db:
        taken = backlog.claim(db, project_id, holder, CLAIM_SECONDS)
    return Claim(database, project_id, holder) if taken else None
