"""A watch's dealings with a server that may be away at any moment."""

import contextlib
import socket
import threading
import time
from collections.abc import Iterator, Sequence

from opwatch_agent import git
from opwatch_agent.client import Client, ServerError, ServerTooOldError, UnavailableError, history
from opwatch_agent.client.jobs import JobsClient
from opwatch_agent.terminal import say, warn
from opwatch_agent.watch import uploads
from opwatch_agent.watch.branch import Branch
from opwatch_agent.watch.config import WatchFile
from opwatch_agent.watch.ledger import Ledger
from opwatch_agent.wire.explanation import Explanation
from opwatch_agent.wire.jobs import (
    Announcement,
    Backlog,
    ExplanationTask,
    Job,
    JobKind,
    Lease,
    Offer,
    StepOutcome,
)

_HEARTBEATS_PER_LEASE = 6
# How long a server that did not answer is left alone, in seconds.
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0


class ServerLink:
    """Sends what is due, leases jobs, and says from a thread that the agent is alive."""

    def __init__(
        self, client: Client, agent: str, watch: WatchFile, branch: Branch, ledger: Ledger
    ) -> None:
        self.offers: list[Offer] = []
        self.backlog: Backlog | None = None
        self._activity = ""
        self._client = client
        self._jobs = JobsClient(client, watch.project, agent)
        self._watch = watch
        self._branch = branch
        self._ledger = ledger
        self._sent_head = ""
        self._sent_tags: dict[str, str] = {}
        self._announced: Announcement | None = None
        self._has_answered = False
        self._last_heartbeat_failed = False
        # Release 0.1 takes no backlog, no explanation and no word of a stop.
        self._server_is_old = False
        self._pause = 0.0
        self._resume_at = 0.0
        self._heartbeat_seconds = 20.0
        self._leased_job: Job | None = None
        self._lost_job: Job | None = None
        self._unsent_explanation: tuple[ExplanationTask, Explanation | None, str] | None = None

    def exchange(self, kinds: Sequence[JobKind]) -> Lease | None:
        """Bring the server up to date and ask it for a job. None while it is away."""
        uploads.spool_new(self._ledger)
        if time.monotonic() >= self._resume_at:
            with self._backing_off_on_errors():
                self._update_server()
                if self._unsent_explanation:
                    self._send_explanation(*self._unsent_explanation)
                lease = self._jobs.lease(kinds)
                self._heartbeat_seconds = lease.seconds / _HEARTBEATS_PER_LEASE
                self._leased_job, self._lost_job = lease.job, None
                return lease
        return None

    def show(self, activity: str, backlog: Backlog) -> None:
        """Tell the lab page what the watch is doing, at once if the server is there."""
        self._activity, self.backlog = activity, backlog
        if self._is_reachable() and self._announcement() != self._announced:
            self._heartbeat()

    def holds(self, job: Job) -> bool:
        """Ask whether the job is still this agent's. It is taken to be while the server is away."""
        if self._is_reachable():
            self._heartbeat()
        return self._lost_job is not job

    def report(
        self, job: Job, outcome: StepOutcome, message: str = "", graph: Sequence[str] = ()
    ) -> None:
        """End a step, after sending its runs and the commits that these revisions reach.

        If the server is away, the step is leased again later and found to be done.
        """
        with self._backing_off_on_errors():
            if graph:
                commits = git.graph(self._branch.clone.folder, *graph)
                self._client.post_commits(self._watch.project, commits)
            self._update_server()
            with self._detecting_lost_lease(job):
                self._jobs.report(job, outcome, message)
        self._leased_job = None

    def report_explanation(
        self, task: ExplanationTask, explanation: Explanation | None, message: str = ""
    ) -> None:
        """If the server is away, it is sent on its return. Making it again would use an attempt."""
        with self._backing_off_on_errors():
            self._send_explanation(task, explanation, message)

    def _send_explanation(
        self, task: ExplanationTask, explanation: Explanation | None, message: str
    ) -> None:
        self._unsent_explanation = None
        try:
            self._jobs.report_explanation(task, explanation, message)
        except UnavailableError:
            self._unsent_explanation = task, explanation, message
            raise
        except ServerError as error:
            # It has gone to another agent, or has been asked for anew.
            if error.status not in (404, 409):
                raise

    @contextlib.contextmanager
    def staying_present(self) -> Iterator[None]:
        """Send heartbeats, and in the end say that the agent has stopped."""
        stopped = threading.Event()

        def send_heartbeats() -> None:
            due = time.monotonic()
            while not stopped.wait(min(self._heartbeat_seconds, 1.0)):
                if self._announced and time.monotonic() - due >= self._heartbeat_seconds:
                    due = time.monotonic()
                    self._heartbeat()

        thread = threading.Thread(target=send_heartbeats, daemon=True)
        thread.start()
        crashed_in_job = False
        try:
            yield
        except Exception:
            # A job that makes the agent crash must use up its attempts, so its lease has to lapse.
            crashed_in_job = self._leased_job is not None
            raise
        finally:
            stopped.set()
            thread.join()
            if not crashed_in_job:
                self._announce_stop()

    def _announce_stop(self) -> None:
        if self._is_reachable() and not self._server_is_old:
            last = {"stopped": True, "activity": ""}
            with contextlib.suppress(ServerError):
                self._jobs.announce(self._announcement().model_copy(update=last))

    def _is_reachable(self) -> bool:
        """Whether the server answered lately, so that a call will not hold up the measuring."""
        return self._announced is not None and not self._last_heartbeat_failed

    def _heartbeat(self) -> None:
        try:
            self._announce()
            if job := self._leased_job:
                with self._detecting_lost_lease(job):
                    self._jobs.heartbeat(job)
        except ServerError:
            # The next exchange meets the same fault, and reports it.
            self._last_heartbeat_failed = True
        else:
            self._last_heartbeat_failed = False

    def _update_server(self) -> None:
        project, branch, folder = self._watch.project, self._branch, self._branch.clone.folder
        heads = {branch.name: branch.head}
        moved = self._sent_head != branch.head
        if moved:
            known = [f"^{self._sent_head}"] if self._sent_head else []
            self._client.post_commits(project, git.graph(folder, branch.head, *known), heads)
        if tags := dict(branch.tags.items() - self._sent_tags.items()):
            history.send_tags(self._client, project, tags)
            self._sent_tags = branch.tags
        had_backlog = bool(self._ledger.outbox(spooled=True))
        uploads.send(self._ledger, self._client)
        if moved and had_backlog:
            # A late run of a commit that a force-push dropped would otherwise become the head.
            self._client.post_commits(project, [], heads)
        self._sent_head = branch.head
        if self._announcement() != self._announced:
            self._announce()
        if self._pause:
            say("The server answers again.")
        self._has_answered, self._last_heartbeat_failed, self._pause = True, False, 0.0

    def _announce(self) -> None:
        announcement = self._announcement()
        try:
            self._jobs.announce(announcement)
        except ServerTooOldError:
            self._server_is_old = True
            announcement = self._announcement()
            self._jobs.announce(announcement)
        self._announced = announcement

    def _announcement(self) -> Announcement:
        return Announcement(
            host=socket.gethostname(),
            branch=self._branch.name,
            offers=self.offers,
            pull_requests=self._watch.pull_requests == "approved",
            activity=self._activity[:1000],
            explains=self._watch.explain and not self._server_is_old,
            backlog=None if self._server_is_old else self.backlog,
        )

    @contextlib.contextmanager
    def _backing_off_on_errors(self) -> Iterator[None]:
        try:
            yield
        except ServerError as error:
            # A wrong token or address is better told at once than found in a log days later.
            if not self._has_answered and not isinstance(error, UnavailableError):
                raise
            if not self._pause:
                warn(f"{error}\n  Measuring goes on, and the results wait in the spool.")
            self._pause = min(max(2 * self._pause, _FIRST_PAUSE), _LONGEST_PAUSE)
            self._resume_at = time.monotonic() + self._pause
            # It may be away for an upgrade.
            self._server_is_old = False
            # It may come back from a backup that has neither.
            self._sent_head, self._sent_tags, self._announced = "", {}, None

    @contextlib.contextmanager
    def _detecting_lost_lease(self, job: Job) -> Iterator[None]:
        try:
            yield
        except ServerError as error:
            if error.status not in (404, 409):
                raise
            self._lost_job = job
