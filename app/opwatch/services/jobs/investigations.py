"""What a confirmation or a bisection looks into, and the trials that its runs amount to."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Self

from pydantic import BaseModel

from opwatch.analysis.bisect.trials import Symptom, Trial
from opwatch.services.history import commits
from opwatch.store import changes, devices, jobs, results, runs, series
from opwatch.store.changes import StoredChange
from opwatch.store.database import Db
from opwatch.store.incidents import StoredIncident
from opwatch.store.jobs import StoredJob
from opwatch.store.projects import Project
from opwatch.store.runs import StoredRun
from opwatch.store.series import StoredSeries
from opwatch_agent.wire import Status
from opwatch_agent.wire.jobs import BENCH_SUITE, Offer

# How many of an incident's series one job judges. Each more is another chance of a false repeat.
MOST_SYMPTOMS = 10
_RECENT_RUNS = 50
_FAULTS: dict[str, Status] = {"wrong_result": "wrong", "failure": "failed"}


class Subject(BaseModel):
    """One series' change, and what has been measured of it since."""

    series_id: int
    symptom: Symptom
    # The level before the change, or the status that it brought.
    before: float = 0.0
    fault: Status | None = None
    trials: list[Trial] = []


class Investigation(BaseModel):
    # The commits from the last good one to the first bad one. A trial's position indexes it.
    line: list[str]
    # The clearest first.
    subjects: list[Subject]

    @property
    def last(self) -> int:
        return len(self.line) - 1

    @classmethod
    def of(cls, db: Db, job: StoredJob) -> Self:
        return cls.model_validate(jobs.investigations_of(db, [job.id])[job.id])

    def save(self, db: Db, job: StoredJob) -> None:
        jobs.update(db, job.id, inquiry=self.model_dump(mode="json"))


def subjects_by_offer(
    db: Db, project: Project, incident: StoredIncident, offers: Collection[Offer]
) -> dict[Offer | None, list[Subject]]:
    """An incident's changes by the offer that measures them, if any does, the clearest first."""
    rows = changes.of_incidents(db, [incident.id])
    active = devices.active(db, project.id)
    known = {
        changed.id: changed
        for changed in series.by_ids(db, [row.series_id for row in rows])
        if changed.device_id in active
    }
    # No commit can change a control, nor the speed of a binary that stayed the same.
    rows = [
        row
        for row in rows
        if row.series_id in known
        and not known[row.series_id].item.control
        and (row.kind in _FAULTS or not row.same_build)
    ]
    measured_by = _offers_by_family(db, project, rows, offers)
    by_offer: defaultdict[Offer | None, list[Subject]] = defaultdict(list)
    for row in sorted(rows, key=_signal_to_noise, reverse=True):
        changed = known[row.series_id]
        by_offer[measured_by.get((changed.device_id, changed.family))].append(
            _subject(row, changed)
        )
    return {offer: subjects[:MOST_SYMPTOMS] for offer, subjects in by_offer.items()}


def _offers_by_family(
    db: Db, project: Project, rows: Sequence[StoredChange], offers: Collection[Offer]
) -> dict[tuple[int, str], Offer]:
    """By device id and family, the offer whose bench has given such results."""
    named = {
        name: devices.find(db, project.id, name) for name in {offer.device for offer in offers}
    }
    ids = {name: device.id for name, device in named.items() if device}
    offered = {(ids.get(offer.device), offer.bench, offer.variant): offer for offer in offers}
    recent_runs = runs.at_commits(db, {row.commit_id for row in rows}, ids.values())
    for device_id in ids.values() if rows else ():
        recent_runs += runs.newest(db, project.id, device_id=device_id, limit=_RECENT_RUNS)
    layouts = runs.series_ids(db, recent_runs)
    benches = {(run.bench, run.layout_id) for run in recent_runs if run.bench}
    known = {s.id: s for s in series.by_ids(db, {i for _, key in benches for i in layouts[key]})}
    return {
        (measured.device_id, measured.family): offer
        for bench, layout in sorted(benches)
        for measured in filter(None, map(known.get, layouts[layout]))
        if (offer := offered.get((measured.device_id, bench, measured.item.variant)))
    }


def _signal_to_noise(row: StoredChange) -> tuple[float, int]:
    size = abs((row.after or 0) - (row.before or 0))
    return size / (row.noise or 1e-9 * abs(row.before or 1)), -row.series_id


def _subject(row: StoredChange, of: StoredSeries) -> Subject:
    if fault := _FAULTS.get(row.kind):
        symptom = Symptom("build" if _is_build(of) else "fault")
        return Subject(series_id=of.id, symptom=symptom, fault=fault)
    before = row.before or 0.0
    symptom = Symptom("level", (row.after or 0.0) - before, row.noise or 0.0)
    return Subject(series_id=of.id, symptom=symptom, before=before)


def _is_build(of: StoredSeries) -> bool:
    return of.is_build and of.item.suite != BENCH_SUITE


def with_latest_step(db: Db, project: Project, job: StoredJob) -> Investigation:
    """The job's investigation, with the trials of the step that has just been measured."""
    investigation, step = Investigation.of(db, job), len(job.steps) - 1
    since = job.steps[step - 1].through_run_id if step else 0
    stored = [commits.find(db, project, sha, "commits") for sha in job.commits]
    positions = {commit.id: investigation.line.index(commit.sha) for commit in stored if commit}
    step_runs = [
        run for run in runs.at_commits(db, positions) if run.job == str(job.id) and run.id > since
    ]
    for subject in investigation.subjects:
        values = _values(db, project, subject, step_runs)
        new = [Trial(step, positions[run.commit_id], values[run.id]) for run in step_runs]
        # A commit without a run, as when the server refused it, must still count as tried.
        without_runs = {investigation.line.index(sha) for sha in job.commits} - {
            trial.position for trial in new
        }
        subject.trials += new + [Trial(step, position, None) for position in sorted(without_runs)]
    investigation.save(db, job)
    return investigation


def _values(
    db: Db, project: Project, subject: Subject, step_runs: Sequence[StoredRun]
) -> dict[int, float | None]:
    """By run id, the value of its trial."""
    values: dict[int, float | None] = dict.fromkeys(run.id for run in step_runs)
    if not (own := series.find(db, project.id, subject.series_id)):
        return values
    if _is_build(own):
        values = dict.fromkeys(values, 0.0)
    elif own.item.suite == BENCH_SUITE and not own.item.metric:
        # Like a build, a bench leaves no result of its own when it works.
        values |= {run.id: 0.0 for run in step_runs if run.ok_count}
    sources = {own.id, *series.status_holders(db, [own.id]).values()}
    for row in results.of_runs(db, [(sources, list(values))]):
        status = results.STATUSES[row.status]
        if status == subject.fault:
            values[row.run_id] = 1.0
        elif status == "ok":
            values[row.run_id] = 0.0 if subject.fault else row.value
    return values
