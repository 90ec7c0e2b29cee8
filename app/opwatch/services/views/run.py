"""One run, and what differs from the run before it."""

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

from opwatch.analysis.verdicts import controls
from opwatch.errors import NotFound
from opwatch.services import history
from opwatch.services.history import runs
from opwatch.services.history.runs import RunSummary
from opwatch.services.overview import rates
from opwatch.services.views import commit
from opwatch.services.views.commit import Commit
from opwatch.services.views.paging import Paging, paging
from opwatch.store import runs as run_store
from opwatch.store import series
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.runs import StoredRun
from opwatch.store.series import StoredSeries
from opwatch_agent.wire import Result
from opwatch_agent.wire.answers import Answer, Series
from opwatch_agent.wire.overview import Rates
from opwatch_agent.wire.run import Scalar

# How many of the device's commits are searched for a run of the same bench.
_LOOK_BACK = 10


class Reading(Answer):
    series: Series
    result: Result
    previous: float | None
    """The value in the run before."""
    ratio: float | None
    rates: Rates


class Fact(Answer):
    name: str
    value: Scalar
    previous: Scalar
    differs: bool


class RunView(Answer):
    run: RunSummary
    commit: Commit
    previous: RunSummary | None
    """The device's run of the same bench that comes before it in the history."""
    command: str | None
    build_log: str | None
    build: list[Fact]
    environment: list[Fact]
    conditions: list[Fact]
    readings: list[Reading]
    """What is wrong or failed comes first."""
    paging: Paging


def of(db: Db, project: Project, public_id: str, page: int, size: int | None) -> RunView:
    run = run_store.find(db, project.id, public_id)
    if run is None:
        raise NotFound(f"{project.name} has no run {public_id!r}")
    own = set(run_store.series_ids(db, [run])[run.layout_id])
    related = [
        stored for stored in series.with_families(db, own) if stored.id in own or stored.item.metric
    ]
    # Every bench takes the same control, so a control does not tell that two runs are alike.
    distinctive = {stored.id for stored in related if not stored.item.control} or own
    earlier = _run_before(db, project, run, distinctive)
    both = [run, earlier] if earlier else [run]
    documents = run_store.documents(db, both)
    document, ids = documents[run.id]
    old, old_ids = documents[earlier.id] if earlier else ({}, [])
    old_values = {
        key: result["value"]
        for key, result in zip(old_ids, old.get("results", ()), strict=True)
        if result.get("status", "ok") == "ok"
    }

    results = [*zip(ids, document["results"], strict=True)]
    results.sort(key=lambda pair: pair[1].get("status") not in ("wrong", "failed"))
    part = paging(page, size, len(results))
    shown = {key: Result.model_validate(result) for key, result in part.of(results)}
    items = _charted(related)
    summaries = runs.summaries(db, project, both)
    peak = rates.peak_for_run(db, project, run, summaries[0].device, document["results"])

    def facts(name: str) -> list[Fact]:
        return _facts(document.get(name, {}), old.get(name, {}) if earlier else None)

    return RunView(
        run=summaries[0],
        commit=commit.described(db, project, [run.commit_id])[run.commit_id],
        previous=summaries[1] if earlier else None,
        command=script(document),
        build_log=document.get("build", {}).get("log"),
        build=[fact for fact in facts("build") if fact.name == "hash"],
        environment=facts("environment"),
        conditions=facts("conditions"),
        readings=[_reading(items[key], shown[key], old_values.get(key), peak) for key in shown],
        paging=part,
    )


def script(document: Mapping[str, Any]) -> str | None:
    """The lines that build and run what a run measured."""
    build = document.get("build", {}).get("command")
    # The bench starts at the checkout's root, wherever the build went.
    if build and re.search(r"\bcd\b", build):
        build = f"(\n{build.strip()}\n)"
    return "\n".join(filter(None, [build, document.get("command")])) or None


def _charted(related: Sequence[StoredSeries]) -> dict[int, Series]:
    """By id. A result without a metric is charted with its family, so it takes that case."""
    cases = {stored.family: stored.item.case for stored in reversed(related) if stored.item.metric}
    return {
        stored.id: stored.item
        if stored.item.metric
        else stored.item.model_copy(update={"case": cases.get(stored.family, stored.item.case)})
        for stored in related
    }


def _reading(item: Series, result: Result, previous: float | None, peak: rates.Peak) -> Reading:
    ratio = controls.ratio(previous, result.value) if result.status == "ok" else None
    value = result.value if result.status == "ok" else None
    rated = rates.of(value, result.unit or "", rates.Work(result.bytes, result.operations), peak)
    return Reading(series=item, result=result, previous=previous, ratio=ratio, rates=rated)


def _facts(now: Mapping[str, Any], before: Mapping[str, Any] | None) -> list[Fact]:
    return [
        Fact(
            name=name,
            value=now.get(name),
            previous=(before or {}).get(name),
            differs=before is not None and now.get(name) != before.get(name),
        )
        for name in {**now, **(before or {})}
    ]


def _run_before(
    db: Db, project: Project, run: StoredRun, distinctive: set[int]
) -> StoredRun | None:
    line = history.of(db, project).line_holding(run.commit_id)
    measured = line.measured_by(run.device_id)
    nearest = measured[: bisect_right(measured, line.positions[run.commit_id])][-_LOOK_BACK:]
    candidates = run_store.at_commits(
        db, [line.commits[position] for position in nearest], [run.device_id]
    )

    def place(other: StoredRun) -> tuple[int, float, int]:
        return line.positions[other.commit_id], other.started_at.timestamp(), other.id

    layouts = run_store.series_ids(db, candidates)
    alike = {key: not distinctive.isdisjoint(ids) for key, ids in layouts.items()}
    return max(
        (other for other in candidates if place(other) < place(run)),
        key=lambda other: (alike[other.layout_id], other.bench == run.bench, place(other)),
        default=None,
    )
