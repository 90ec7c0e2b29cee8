"""Assembling the rows that compare a head with its base, device by device."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from opwatch.analysis import order
from opwatch.analysis.means import device_means
from opwatch.analysis.model import Point
from opwatch.analysis.order import BranchHistory
from opwatch.services import history
from opwatch.services.compare import judged_series
from opwatch.services.compare.weighing import weigh
from opwatch.services.history import points
from opwatch.services.policy import rules
from opwatch.store import acceptances, runs, series
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.runs import StoredRun
from opwatch.store.series import StoredSeries
from opwatch_agent.wire import doubt, summary, wording
from opwatch_agent.wire.answers import Difference, DifferencePage, Series, Verdict

# How many of a device's nearest commits are tried for one that built and ran.
_BASE_CANDIDATES = 20
_FAULTS: tuple[Verdict, ...] = ("wrong", "failed")


@dataclass(frozen=True)
class Fork:
    """Where the search for each device's base begins: a position on a line, or -1 for nowhere."""

    line: BranchHistory
    position: int

    @property
    def sha(self) -> str | None:
        return self.line.sha(self.position) if self.position >= 0 else None


@dataclass(frozen=True)
class DeviceComparison:
    has_head: bool
    # The position of its nearest measured ancestor.
    base: int | None
    rows: list[Difference]
    # The suites and variants that the base has and the head lacks.
    awaited: list[str]


def between(db: Db, project: Project, base: str | None, head: str) -> list[Difference]:
    """Every series measured at either commit, most urgent first."""
    _, compared = _compare(db, project, base, head)
    return rows_of(compared)


def summarised(db: Db, project: Project, base: str | None, head: str) -> DifferencePage:
    """The rows of `between` as one page, with what they come to."""
    fork, compared = _compare(db, project, base, head)
    rows = rows_of(compared)
    unmeasured = (device.rows for device in compared.values() if not device.has_head)
    return DifferencePage(
        items=rows,
        base=fork.sha,
        reason=_reason(rows, sorted(missing[0].series.device for missing in unmeasured if missing)),
        doubtful=sum(row.doubtful for row in rows),
        lost=sum(row.lost for row in rows),
        devices=device_means(rows),
    )


def _compare(
    db: Db, project: Project, base: str | None, head: str
) -> tuple[Fork, dict[int, DeviceComparison]]:
    head_id = history.get_commit(db, project, head, "head")
    fork = fork_of(db, project, base, head_id)
    at_base = fork.line.graph[fork.line.commits[fork.position]].measured if base else ()
    return fork, by_device(db, project, fork, head_id, also={device for device, _ in at_base})


def fork_of(db: Db, project: Project, base: str | None, head_id: int) -> Fork:
    """The base that was named, or else the head's merge base with the default branch."""
    known = history.of(db, project)
    if base:
        base_id = history.get_commit(db, project, base, "base")
        line = known.line_holding(base_id)
        return Fork(line, line.positions[base_id])
    position = order.merge_base(known.trunk, head_id)
    return Fork(known.trunk, -1 if position is None else position)


def rows_of(compared: Mapping[int, DeviceComparison]) -> list[Difference]:
    """The most urgent first."""
    return sorted((row for device in compared.values() for row in device.rows), key=doubt.urgency)


def _reason(rows: Sequence[Difference], unmeasured: Sequence[str]) -> str:
    """`unmeasured` are the devices that measured the base and not the head."""
    lead = ""
    if unmeasured:
        lead = f"The head has no results from {wording.listing(unmeasured, 'device')}"
    elif all(row.base is None and not row.fails_gate for row in rows):
        lead = "No series has a value at the base to compare with"
    return summary.sentence(rows, lead)


def by_device(
    db: Db, project: Project, fork: Fork, head_id: int, also: Collection[int], *, wait: bool = False
) -> dict[int, DeviceComparison]:
    """By id, each device that measured the head, and those of `also`.

    With `wait`, a suite that one of `also` has not reported is awaited, and so not lost.
    """
    line = fork.line
    head_runs = runs.at_commits(db, [head_id])
    epochs: dict[int, set[str]] = {device: set() for device in also}
    for run in head_runs:
        epochs.setdefault(run.device_id, set()).add(run.epoch)
    bases, base_runs = _bases(db, fork, epochs)
    wanted = _series_of(db, project, [*head_runs, *base_runs])

    at_head = points.of_runs(db, BranchHistory(line.graph, [head_id], []), wanted, head_runs)
    judged = [stored for stored in wanted if at_head[stored.id]]
    # A failure may carry other environment facts than a success, so statuses cross epochs.
    near = {d: {*_nearest(line.measured_by(d), fork, 1), bases.get(d, -1)} - {-1} for d in epochs}
    at_base = points.at(db, line, wanted, near)

    judged_rows = judged_series.judge_all(
        db, project, line, fork.position, head_id, judged, at_head, at_base
    )

    messages = _messages(db, judged, head_runs)
    rows: defaultdict[int, list[Difference]] = defaultdict(list)
    suites: defaultdict[int, dict[str, bool]] = defaultdict(dict)
    for stored in wanted:
        heads = at_head[stored.id]
        bare = [
            point for point in at_base[stored.id] if point.position == bases.get(stored.device_id)
        ]
        if heads and not (stored.is_build and heads[-1].status == "ok"):
            row = judged_rows[stored.id]
            if row.verdict in _FAULTS:
                row = row.model_copy(update={"message": messages.get(stored.id)})
        elif bare and not stored.is_build:
            row = _missing(line, stored, bare[-1])
        else:
            continue
        rows[stored.device_id].append(row)
        name = _suite_of(stored.item)
        suites[stored.device_id][name] = suites[stored.device_id].get(name, False) or bool(heads)

    rulebook, accepted = rules.of(project), acceptances.patterns(db, head_id)
    compared = {}
    for device, head_epochs in epochs.items():
        unreported = {name for name, reported in suites[device].items() if not reported}
        awaited = unreported if not head_epochs or (wait and device in also) else set()
        weighed = [
            weigh(row, rulebook, accepted, is_awaited=_suite_of(row.series) in awaited)
            for row in rows[device]
        ]
        compared[device] = DeviceComparison(
            bool(head_epochs), bases.get(device), weighed, sorted(unreported)
        )
    return compared


def _suite_of(item: Series) -> str:
    """A suite and a variant, which a device usually reports in one run."""
    return " ".join(filter(None, [item.suite or "(no suite)", item.variant]))


def _nearest(measured: list[int], fork: Fork, count: int) -> list[int]:
    stop = bisect_right(measured, fork.position)
    return measured[max(0, stop - count) : stop]


def _bases(
    db: Db, fork: Fork, epochs: Mapping[int, set[str]]
) -> tuple[dict[int, int], list[StoredRun]]:
    """Each device's base, in one of its head's epochs if it has a head, and the runs there."""
    line = fork.line
    commits = {
        line.commits[position]
        for device, head_epochs in epochs.items()
        for epoch in head_epochs or (None,)
        for position in _nearest(line.measured_by(device, epoch), fork, _BASE_CANDIDATES)
    }
    candidates = runs.at_commits(db, commits, epochs)
    usable = [run for run in candidates if run.epoch in (epochs[run.device_id] or {run.epoch})]
    usable.sort(key=lambda run: (run.ok_count > 0, line.positions[run.commit_id]))
    bases = {run.device_id: line.positions[run.commit_id] for run in usable}
    return bases, [
        run for run in candidates if line.positions[run.commit_id] == bases.get(run.device_id)
    ]


def _series_of(db: Db, project: Project, stored_runs: Sequence[StoredRun]) -> list[StoredSeries]:
    """The series that these runs' results count for."""
    ids = {
        series_id
        for run_series in runs.series_ids(db, stored_runs).values()
        for series_id in run_series
    }
    related = series.with_families(db, ids)
    sizes = Counter((stored.device_id, stored.family) for stored in related)
    return [
        stored
        for stored in related
        if stored.item.metric or sizes[stored.device_id, stored.family] == 1
    ]


def _messages(
    db: Db, wanted: Sequence[StoredSeries], head_runs: Sequence[StoredRun]
) -> dict[int, str]:
    """By series id, what the last of its wrong or failed results in these runs said."""
    faulty = [run for run in head_runs if run.ok_count < run.result_count]
    if not faulty:
        return {}
    said = {
        series_id: result["message"]
        for _, (document, ids) in sorted(runs.documents(db, faulty).items())
        for series_id, result in zip(ids, document["results"], strict=True)
        if result.get("status") in _FAULTS and result.get("message")
    }
    sources = points.sources_of(db, wanted)
    return {
        key: said[source]
        for key, source_ids in sources.items()
        for source in source_ids
        if source in said
    }


def _missing(line: BranchHistory, stored: StoredSeries, base: Point) -> Difference:
    return Difference(
        series=stored.item,
        base=base.value if base.values else None,
        verdict="missing",
        reason="not measured at the head",
        base_commit=line.sha(base.position),
        base_status=base.status,
    )
