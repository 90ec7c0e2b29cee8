"""One incident, with all that someone needs in order to believe it and to act on it."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from opwatch.analysis.changes.ranges import suspects
from opwatch.services import history, jobs
from opwatch.services.incidents import explanations, listing, status, triage
from opwatch.services.incidents.explanations import ExplanationStatus
from opwatch.services.views import commit, timeline
from opwatch.services.views.commit import Commit
from opwatch.services.views.run import script
from opwatch.services.views.timeline_model import Focus, Timeline
from opwatch.store import changes, runs, series
from opwatch.store.changes import StoredChange
from opwatch.store.database import Db
from opwatch.store.incidents import StoredIncident
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Answer, Incident, Series
from opwatch_agent.wire.jobs import Bisection

_MOST_COMMITS = 100
_DISTRIBUTIONS = 3
_RUNS_A_SIDE = 5
# How many measured commits the chart shows on each side, and stand in for missing samples.
_CHART_REACH = 50
_NEIGHBOURS = 15

_Document = tuple[dict[str, Any], list[int]]


class Distribution(Answer):
    series: Series
    before: list[float]
    after: list[float]
    sampled: bool
    """False if the runs have no samples, and these are the values at neighbouring commits."""


class IncidentView(Answer):
    incident: Incident
    suspects: list[Commit]
    """The newest commits of its range, newest first. A drift has none."""
    distributions: list[Distribution] = Field(default_factory=list)
    run: str | None = None
    """A run that shows its largest change."""
    command: str | None = None
    message: str | None = None
    """What that run said of a wrong or failed result."""
    analysed: bool
    """False while there are runs that the incident does not yet reflect."""
    bisection: Bisection | None
    bisection_obstacle: str | None
    """Why a bisection cannot be started, if it cannot."""
    explanation: ExplanationStatus | None
    explanation_obstacle: str | None
    """Why an explanation cannot be asked for, if it cannot."""
    timeline: Timeline | None = None


def of(db: Db, project: Project, number: int, most_changes: int | None) -> IncidentView:
    stored = triage.get(db, project, number)
    incident = listing.describe(db, project, [stored], most_changes)[0]
    view = IncidentView(
        incident=incident,
        suspects=[] if stored.gradual else _suspects(db, project, stored),
        analysed=status.is_analysed(db, project),
        bisection=jobs.bisections(db, project, [stored.id]).get(stored.id),
        bisection_obstacle=jobs.bisection_obstacle(db, project, stored),
        explanation=explanations.status(db, project, stored),
        explanation_obstacle=jobs.explanation_obstacle(db, project, stored),
    )
    at = history.of(db, project).trunk.positions
    if not incident.changes or stored.first_bad_id not in at:
        return view

    span = at.get(stored.last_good_id or 0, at[stored.first_bad_id]), at[stored.first_bad_id]
    largest = {change.series.id for change in incident.changes} if most_changes else None
    focus = Focus(preferred=largest, around=span, last=_CHART_REACH, reference=incident.last_good)
    chart = timeline.of(db, project, incident.changes[0].series.case, focus)
    items = {change.series.id: change.series for change in incident.changes[:_DISTRIBUTIONS]}
    rows = {
        row.series_id: row for row in changes.of_series(db, items) if row.incident_id == stored.id
    }
    sides = _documents(db, [rows[key] for key in items])
    leading = incident.changes[0].series
    distributions = [
        _distribution(item, *sides[key], chart, incident) for key, item in items.items()
    ]
    return view.model_copy(
        update={
            "timeline": chart,
            "distributions": [shown for shown in distributions if shown.before and shown.after],
            **_run_details(db, sides[leading.id][1], leading),
        }
    )


def _suspects(db: Db, project: Project, stored: StoredIncident) -> list[Commit]:
    line = history.of(db, project).trunk
    ids = [stored.first_bad_id]
    if stored.first_bad_id in line.positions:
        good, bad = line.positions.get(stored.last_good_id or 0), line.positions[ids[0]]
        ids = [line.commits[position] for position in suspects(good, bad)[::-1][:_MOST_COMMITS]]
    described = commit.described(db, project, ids)
    return [described[key] for key in ids if key in described]


def _documents(
    db: Db, rows: Sequence[StoredChange]
) -> dict[int, tuple[list[_Document], list[_Document]]]:
    """By series id, the runs that measured it at each end of its change."""
    stored = {item.id: item for item in series.by_ids(db, [row.series_id for row in rows])}
    ends = {end for row in rows for end in (row.last_good_id, row.first_bad_id) if end}
    end_runs = runs.at_commits(db, ends, {item.device_id for item in stored.values()})
    holding = timeline.runs_holding(db, list(stored.values()), end_runs)
    chosen = {
        row.series_id: [
            holding.get((row.series_id, commit_id or 0, epoch), [])[:_RUNS_A_SIDE]
            for commit_id, epoch in (
                (row.last_good_id, row.epoch_before),
                (row.first_bad_id, row.epoch),
            )
        ]
        for row in rows
    }
    needed = {*stored, *series.status_holders(db, stored).values()}
    by_id = {run.id: run for pair in chosen.values() for side in pair for run in side}
    documents = runs.excerpts(db, list(by_id.values()), needed)
    return {
        key: ([documents[run.id] for run in before], [documents[run.id] for run in after])
        for key, (before, after) in chosen.items()
    }


def _distribution(
    item: Series,
    before: Sequence[_Document],
    after: Sequence[_Document],
    chart: Timeline,
    incident: Incident,
) -> Distribution:
    old, new = (
        [
            sample
            for document, ids in side
            for key, result in zip(ids, document["results"], strict=True)
            if key == item.id and result.get("status", "ok") == "ok"
            for sample in result["samples"] or ()
        ]
        for side in (before, after)
    )
    sampled = min(len(old), len(new)) > 1
    if not sampled and incident.kind in ("regression", "improvement"):
        old, new = _neighbours(item, chart, incident)
    return Distribution(series=item, before=old, after=new, sampled=sampled)


def _neighbours(
    item: Series, chart: Timeline, incident: Incident
) -> tuple[list[float], list[float]]:
    """The values of the levels that meet at an incident, nearest to it."""
    step = next((mark.x for mark in chart.incidents if mark.id == incident.id), None)
    trace = next((trace for trace in chart.traces if trace.series.id == item.id), None)
    if step is None or trace is None or len(trace.levels) < 2:
        return [], []
    index = min(range(1, len(trace.levels)), key=lambda at: abs(trace.levels[at].start - step))
    old, new = trace.levels[index - 1 : index + 1]
    if incident.gradual and index > 1:
        # The level that ends here is the slope itself.
        old = trace.levels[index - 2]
    values = [(dot.x, dot.value) for dot in trace.points if dot.value is not None]
    return (
        [value for x, value in values if old.start <= x <= old.end][-_NEIGHBOURS:],
        [value for x, value in values if new.start <= x <= new.end][:_NEIGHBOURS],
    )


def _run_details(db: Db, after: Sequence[_Document], item: Series) -> dict[str, str | None]:
    """From the latest run in which this series went wrong, or else simply the latest."""
    if not after:
        return {}
    own = {item.id, *series.status_holders(db, [item.id]).values()}
    faults = (
        (document, result.get("message"))
        for document, ids in after
        for key, result in zip(ids, document["results"], strict=True)
        if key in own and result.get("status") in ("wrong", "failed")
    )
    document, message = next(faults, (after[0][0], None))
    return {"run": document["id"], "command": script(document), "message": message}
