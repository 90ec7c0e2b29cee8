"""Assembling the rows that compare a head with its base, device by device."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from opwatch.analysis.model import Point
from opwatch.analysis.order import FirstParentLine
from opwatch.services import history
from opwatch.services.compare import plain_series
from opwatch.services.compare.head_judge import Fork, HeadJudge
from opwatch.services.compare.rows import DeviceRows
from opwatch.services.compare.weighing import weigh
from opwatch.services.history import points
from opwatch.services.policy import rules
from opwatch.store import acceptances, runs, series
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.runs import StoredRun
from opwatch.store.series import StoredSeries
from opwatch.store.series_kinds import Kind
from opwatch_agent.wire.answers import Difference, Series, Verdict

# How many of a device's nearest commits are tried for one that built and ran.
_BASE_CANDIDATES = 20
_FAULTS: tuple[Verdict, ...] = ("wrong", "failed")


@dataclass(frozen=True)
class DeviceComparison:
    has_head: bool
    # The position of its nearest measured ancestor.
    base: int | None
    rows: DeviceRows
    # The suites and variants that the base has and the head lacks.
    awaited: list[str]


def by_device(
    db: Db, project: Project, fork: Fork, head_id: int, also: Collection[int], *, wait: bool
) -> dict[int, DeviceComparison]:
    """By id, each device that measured the head, and those of `also`.

    With `wait`, a suite that one of `also` has not reported is awaited, and so not lost.
    """
    head_runs = runs.at_commits(db, [head_id])
    epochs: dict[int, set[str]] = {device: set() for device in also}
    for run in head_runs:
        epochs.setdefault(run.device_id, set()).add(run.epoch)
    bases, base_runs = _bases(db, fork, epochs)
    plain = []
    if _is_forward(history.of(db, project).trunk, fork, head_id):
        plain = plain_series.read(db, project, fork.line, fork.position, head_id, epochs)
    plain_ids = {key for part in plain for key in part.ids.tolist()}
    wanted = _series_of(db, [*head_runs, *base_runs], plain_ids)

    rulebook, accepted = rules.of(project), acceptances.patterns(db, head_id)
    head = HeadJudge(db, project, fork, head_id, head_runs, accepted)
    at_head = head.points(wanted)
    judged = [stored for stored in wanted if at_head[stored.id]]
    # A failure may carry other environment facts than a success, so statuses cross epochs.
    near = {
        device: {*_nearest(fork.line.measured_by(device), fork, 1), bases.get(device, -1)} - {-1}
        for device in {stored.device_id for stored in wanted}
    }
    at_base = points.at(db, fork.line, wanted, near)
    judged_rows, blocks = head.judge(head.pairs(judged, at_head, at_base), plain)

    faulty = [stored for stored in judged if judged_rows[stored.id].verdict in _FAULTS]
    messages = _messages(db, faulty, head_runs)
    rows = head.listed_rows(blocks)
    suites: defaultdict[int, dict[str, bool]] = defaultdict(dict)
    for part in plain:
        suites[part.device_id] |= dict.fromkeys(map(_suite_of, part.kinds), True)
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
            row = _missing(fork.line, stored, bare[-1])
        else:
            continue
        rows[stored.device_id].append(row)
        name = _suite_of(stored.item)
        suites[stored.device_id][name] = suites[stored.device_id].get(name, False) or bool(heads)

    compared = {}
    for device, head_epochs in epochs.items():
        unreported = {name for name, reported in suites[device].items() if not reported}
        awaited = unreported if not head_epochs or (wait and device in also) else set()
        weighed = [
            weigh(row, rulebook, accepted, is_awaited=_suite_of(row.series) in awaited)
            for row in rows.pop(device, [])
        ]
        own_rows = DeviceRows(weighed, blocks.get(device, []))
        compared[device] = DeviceComparison(
            bool(head_epochs), bases.get(device), own_rows, sorted(unreported)
        )
    return compared


def _is_forward(trunk: FirstParentLine, fork: Fork, head_id: int) -> bool:
    """Whether the head is judged against the base's past, and not the other way round."""
    if head_id in fork.line.positions:
        return fork.line.positions[head_id] > fork.position
    return head_id not in trunk.positions


def _suite_of(item: Series | Kind) -> str:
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


def _series_of(db: Db, stored_runs: Sequence[StoredRun], plain: set[int]) -> list[StoredSeries]:
    """The series that these runs' results count for, but for the plain ones."""
    ids = set().union(*runs.series_ids(db, stored_runs).values())
    related = series.with_families(db, ids - plain)
    sizes = Counter((stored.device_id, stored.family) for stored in related)
    return [
        stored
        for stored in related
        if stored.id not in plain
        and (stored.item.metric or sizes[stored.device_id, stored.family] == 1)
    ]


def _messages(
    db: Db, wanted: Sequence[StoredSeries], head_runs: Sequence[StoredRun]
) -> dict[int, str]:
    """By series id, what the last of its wrong or failed results in these runs said."""
    devices = {stored.device_id for stored in wanted}
    faulty = [r for r in head_runs if r.device_id in devices and r.ok_count < r.result_count]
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


def _missing(line: FirstParentLine, stored: StoredSeries, base: Point) -> Difference:
    return Difference(
        series=stored.item,
        base=base.value if base.values else None,
        verdict="missing",
        reason="not measured at the head",
        base_commit=line.sha(base.position),
        base_status=base.status,
    )
