"""Each watch's work: what is waiting, running, done and failed."""

from collections.abc import Sequence

from opwatch.services import history
from opwatch.services.history.runs import Stage, broken_stages
from opwatch.store import devices, runs, series
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.runs import StoredRun
from opwatch_agent.wire.answers import Answer
from opwatch_agent.wire.jobs import Agent, Job, Offer

_LISTED_FAILURES = 10


class Failure(Answer):
    commit: str
    stage: Stage
    run: str
    """The run that holds the end of the log."""


class Watch(Answer):
    agent: Agent
    """Its `backlog` has the commits that wait."""
    running: str | None
    """What it is doing, if it is present and not idle."""
    queued_jobs: list[int]
    """The ids of those that it can take."""
    done: int | None
    """The commits that it measured, less those that failed. Null if the agent does not say."""
    failed: int
    """The commits of its branch at which a build or a bench of its own broke down."""
    failures: list[Failure]
    """The newest of those commits."""


def of(db: Db, project: Project, agents: Sequence[Agent], queue: Sequence[Job]) -> list[Watch]:
    """Those that are present come first."""
    if not agents:
        return []
    commits, broken = history.of(db, project), _broken_runs(db, project)
    watches = []
    for agent in sorted(agents, key=lambda agent: not agent.present):
        is_known = agent.branch in (commits.default_branch, *commits.branches)
        positions = commits.line(agent.branch).positions if is_known else {}
        failures = {
            positions[run.commit_id]: Failure(
                commit=commits.graph[run.commit_id].sha, stage=stage, run=run.public_id
            )
            for offer, run, stage in broken
            if offer in agent.offers and run.commit_id in positions
        }
        watches.append(
            Watch(
                agent=agent,
                running=agent.activity if agent.present and agent.activity else None,
                queued_jobs=[
                    job.id for job in queue if job.state == "queued" and _is_for(job, agent)
                ],
                done=max(0, agent.backlog.measured - len(failures)) if agent.backlog else None,
                failed=len(failures),
                failures=[failures[at] for at in sorted(failures, reverse=True)[:_LISTED_FAILURES]],
            )
        )
    return watches


def _is_for(job: Job, agent: Agent) -> bool:
    offer = Offer(device=job.device, bench=job.bench, variant=job.variant)
    return offer in agent.offers and (job.kind == "request" or job.branch == agent.branch)


def _broken_runs(db: Db, project: Project) -> list[tuple[Offer, StoredRun, Stage]]:
    """The runs whose build or bench failed, unless another run at their commit makes up for it."""
    builds = series.builds_of(db, project.id)
    suspects = runs.counted_holding(db, [stored.id for stored in builds]) if builds else []
    if not (stages := broken_stages(db, project, suspects)):
        return []
    names = devices.of_project(db, project.id)
    sound = {
        (run.commit_id, run.device_id, run.bench, variant)
        for run in runs.at_commits(db, {run.commit_id for run in suspects})
        if run.id not in stages
        for variant in run.variants
    }
    return [
        (
            Offer.model_construct(
                device=names[run.device_id].name, bench=run.bench or "", variant=variant
            ),
            run,
            stages[run.id],
        )
        for run in suspects
        if run.id in stages
        for variant in run.variants
        if (run.commit_id, run.device_id, run.bench, variant) not in sound
    ]
