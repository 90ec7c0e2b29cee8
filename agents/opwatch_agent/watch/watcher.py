"""The watch's loop: finding the most urgent work and doing it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from opwatch_agent import git
from opwatch_agent.host.lock import host_lock
from opwatch_agent.terminal import say, warn
from opwatch_agent.watch import benches, job_plans, schedule
from opwatch_agent.watch.branch import Branch
from opwatch_agent.watch.builds import Builder, Built, compilers_stamp
from opwatch_agent.watch.config import WatchFile
from opwatch_agent.watch.control_pacing import ControlPacing
from opwatch_agent.watch.epochs import Epochs
from opwatch_agent.watch.ledger import Ledger
from opwatch_agent.watch.offers import Offers
from opwatch_agent.watch.own_benchmarks import describe_toolkit
from opwatch_agent.watch.quiet_wait import QuietWait
from opwatch_agent.watch.server_link import ServerLink
from opwatch_agent.wire.jobs import MOST_UPCOMING, Backlog, ExplanationTask, Job, JobKind, Offer
from opwatch_agent.wire.text import printable

_BEFORE_THE_HEAD: tuple[JobKind, ...] = ("request", "confirm")
_EVERY_KIND: tuple[JobKind, ...] = (*_BEFORE_THE_HEAD, "bisect")
# Seconds between asking for jobs: at rest, and while only the server's analysis is awaited.
_IDLE_POLL, _ANALYSIS_POLL = 5.0, 0.25


@dataclass(frozen=True)
class Task:
    """One commit, and the offers of one variant that still need it."""

    sha: str
    offers: Sequence[Offer]


@dataclass(frozen=True)
class Watcher:
    watch: WatchFile
    branch: Branch
    builder: Builder
    offers: Offers
    epochs: Epochs
    quiet_wait: QuietWait
    control_pacing: ControlPacing
    ledger: Ledger
    server: ServerLink

    def run(self, until_idle: bool) -> None:
        with self.server.staying_present():
            while True:
                self.branch.refresh_if_due()
                try:
                    state = self._work()
                except git.GitError as error:
                    if until_idle:
                        raise
                    warn(str(error))
                    self._set_activity("Waiting for the repository, which git cannot read")
                    time.sleep(self.watch.poll)
                    continue
                if state == "idle" and until_idle and not self.branch.refresh():
                    return
                if state != "busy":
                    time.sleep(_ANALYSIS_POLL if until_idle else min(_IDLE_POLL, self.watch.poll))

    def _work(self) -> Literal["busy", "waiting", "idle"]:
        """Do the one thing that is most urgent, if there is any."""
        offers = self.server.offers = self.offers.all()
        self._remeasure_in_new_epochs(offers)
        task = self._unmeasured(offers)
        at_head = task is not None and task.sha == self.branch.picks[0]
        self.server.backlog = self._backlog()
        lease = self.server.exchange(_BEFORE_THE_HEAD if at_head else _EVERY_KIND)
        if lease and lease.explain:
            self._explain(lease.explain, offers)
            return "busy"
        job = lease.job if lease else None
        if not job and not task:
            self.server.show("", self.server.backlog)
            return "idle" if lease and lease.settled else "waiting"
        self.epochs.expire_cache()
        self._remeasure_in_new_epochs(offers)
        if job:
            self._serve(job, offers)
        elif task:
            self._measure_task(task)
        return "busy"

    def _remeasure_in_new_epochs(self, offers: Sequence[Offer]) -> None:
        """Measure the last commit again wherever the driver, toolkit, card or power is new."""
        depths = self.branch.depths
        for offer in offers:
            if self.ledger.epoch(offer) in (None, self._epoch(offer)):
                continue
            if on_line := self.ledger.measured[offer] & depths.keys():
                last = Task(max(on_line, key=depths.__getitem__), [offer])
                self._measure_task(
                    last, f" again, because the environment of {offer.device} is new"
                )

    def _epoch(self, offer: Offer) -> str:
        return self.epochs.of(
            self.offers.bench(offer), offer.device, self.builder.tree(offer.variant)
        )

    def _unmeasured(self, offers: Sequence[Offer]) -> Task | None:
        for sha in self.branch.picks:
            if due := [offer for offer in offers if sha not in self.ledger.measured[offer]]:
                return Task(sha, [offer for offer in due if offer.variant == due[0].variant])
        return None

    def _backlog(self, begun: str | None = None) -> Backlog:
        measured = [self.ledger.measured[offer] for offer in self.offers.all()]
        waiting = [
            sha
            for sha in self.branch.picks
            if sha != begun and any(sha not in shas for shas in measured)
        ]
        finished = (set().union(*measured) & self.branch.depths.keys()) - {begun, *waiting}
        return Backlog(
            measured=len(finished),
            waiting=len(waiting),
            upcoming=waiting[:MOST_UPCOMING],
            begun=begun,
        )

    def _measure_task(self, task: Task, reason: str = "") -> None:
        variant = task.offers[0].variant
        self._set_activity(
            f"Measuring {task.sha[:7]}{variant and f' ({variant})'}{reason}", task.sha
        )
        built = self._build(task.sha, task.offers)
        with host_lock(_say_waiting):
            self.offers.discover(variant, built)
        for offer in task.offers:
            if offer in self.offers.all():
                self._measure(offer, built, task.sha, self.branch.name)

    def _serve(self, job: Job, offers: Sequence[Offer]) -> None:
        offer = Offer(device=job.device, bench=job.bench, variant=job.variant)
        try:
            if offer not in offers:
                raise job_plans.RefusalError(f"this agent does not run {job.bench} on {job.device}")
            plan = job_plans.plan(job, self.watch, self.branch)
            commits = ", ".join(sha[:7] for sha in plan.branches)
            self._set_activity(f"Job {job.id}, {job.kind}: measuring {commits}")
            self._measure_step(job, offer, plan)
        except job_plans.RefusalError as refusal:
            warn(f"job {job.id} is refused: {refusal}")
            self.server.report(job, "refused", str(refusal))
        except (job_plans.UnknownCommitError, git.GitError) as error:
            warn(f"job {job.id} failed: {error}")
            self.server.report(job, "failed", str(error).partition("\n")[0])
        else:
            self.server.report(job, "measured", graph=plan.graph)

    def _explain(self, task: ExplanationTask, offers: Sequence[Offer]) -> None:
        # Only a watch that explains needs the disassemblers.
        from opwatch_agent.watch.explaining import explain

        offer = Offer(device=task.device, bench=task.bench, variant=task.variant)
        try:
            if offer not in offers or not self.watch.explain:
                raise job_plans.RefusalError(f"this agent does not explain {task.bench}")
            base, head = job_plans.explained_commits(task, self.watch, self.branch)
            self._set_activity(f"Explaining {head[:7]} against {base[:7]}")
            build = partial(self._build, offers=[offer])
            bench = self.offers.bench(offer)
            explanation = explain(task, (base, head), self.watch, bench, build, _say_waiting)
        except Exception as error:
            # Whatever an odd binary does to a reader, the watch must go on measuring.
            reason = str(error).partition("\n")[0] or repr(error)
            warn(f"cannot explain {task.head[:7]}: {reason}")
            self.server.report_explanation(task, None, f"The agent said: {printable(reason)}.")
        else:
            say(explanation.leading())
            self.server.report_explanation(task, explanation)

    def _measure_step(self, job: Job, offer: Offer, plan: job_plans.Plan) -> None:
        """Measure a step. Its runs are sent together afterwards, so no gate judges half of it."""
        broken = set()
        for number, sha in schedule.interleaved(list(plan.branches), job.rounds, job.step):
            turn = f"{job.id} {job.created_at.isoformat()} {job.step} {number} {sha}"
            if sha in broken or self.ledger.has_measured_turn(turn):
                continue
            # A build can take long, so the server is asked both before and after it.
            built = self._build(sha, [offer]) if self.server.holds(job) else None
            if not built or not self.server.holds(job):
                say(f"Job {job.id} was cancelled, or has gone to another agent.")
                return
            self._measure(offer, built, sha, plan.branches[sha], job.id, turn)
            if built.problem:
                broken.add(sha)

    def _build(self, sha: str, offers: Sequence[Offer]) -> Built:
        variant = offers[0].variant
        recipe = self.watch.build.get(variant)
        timed = any("time" in self._build_metrics(offer) for offer in offers)
        with host_lock(_say_waiting):
            built = self.builder.build(sha, variant, recipe, self._toolchain(variant), timed)
        if built.problem:
            warn(f"{sha[:7]}: {built.problem}")
        return built

    def _toolchain(self, variant: str) -> str:
        """An extension that was built against another PyTorch must not come from the cache."""
        toolkits = (
            describe_toolkit(bench, self.builder.tree(variant))
            for bench in self.watch.bench
            if bench.path and variant in self.watch.variants(bench)
        )
        return "".join([compilers_stamp(), *filter(None, toolkits)])

    def _build_metrics(self, offer: Offer) -> Sequence[str]:
        """A variant's first offer reports them. A time reported twice would seem confirmed."""
        recipe = self.watch.build.get(offer.variant)
        first = next(other for other in self.offers.all() if other.variant == offer.variant)
        return recipe.metrics if recipe and offer == first else ()

    def _measure(
        self,
        offer: Offer,
        built: Built,
        sha: str,
        branch: str,
        job: int | None = None,
        turn: str | None = None,
    ) -> None:
        commit = git.commit(self.branch.clone.folder, sha)
        recipe = self.watch.build.get(offer.variant)
        command = recipe.command if recipe else None
        context = benches.RunContext(
            self.watch.project,
            commit,
            branch,
            offer,
            built,
            command,
            job,
            self.watch.repo,
            self._build_metrics(offer),
        )
        with host_lock(_say_waiting):
            epoch = self._epoch(offer)
            uploads = benches.measure(
                self.offers.bench(offer), context, self.quiet_wait, self.control_pacing
            )
        self.ledger.record(offer, sha, uploads, epoch, turn)

    def _set_activity(self, activity: str, begun: str | None = None) -> None:
        say(activity)
        self.server.show(activity, self._backlog(begun))


def _say_waiting() -> None:
    say("Waiting for another agent on this host to finish.")
