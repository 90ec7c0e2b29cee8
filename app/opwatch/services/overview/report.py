"""What changed between two releases, put together from the rows that Compare gives."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from operator import itemgetter

from opwatch.analysis.means import log_slowdowns, mean_slowdown, speed_ratios
from opwatch.analysis.order import FirstParentLine
from opwatch.services import history
from opwatch.services.compare import comparisons
from opwatch.services.compare.block_rows import Speeds
from opwatch.services.compare.incident_links import joins_at
from opwatch.services.incidents import listing, status
from opwatch.services.memo import Memo
from opwatch.services.overview import across_epochs, intervals, scores
from opwatch.services.overview.across_epochs import LinkedRows
from opwatch.services.overview.intervals import Cases
from opwatch.store import devices, incidents, tags
from opwatch.store.database import Db
from opwatch.store.incidents import IncidentFilter, StoredIncident
from opwatch.store.projects import Project
from opwatch.store.series import is_build
from opwatch_agent.wire import doubt
from opwatch_agent.wire.answers import Difference, Incident
from opwatch_agent.wire.overview import DeviceReport, Mean, ReleaseReport, SuiteReport
from opwatch_agent.wire.text import natural_key, short

# Of each incident.
_MOST_CHANGES = 20
_FAULTS = ("wrong", "failed")
# How many measured commits a report covers by default where there are no tags.
_UNTAGGED_COMMITS = 100


@dataclass(frozen=True)
class _Device:
    """One device's part of a report."""

    name: str
    base: str | None
    head: str | None
    crossed: LinkedRows
    behind: int | None = 0
    base_behind: int | None = 0
    # The plainly unchanged series, which have no rows and count only in the means.
    quiet: Sequence[Speeds] = ()


# Cases of one device, and the margin of their mean as a logarithm.
_Part = tuple[Cases, float]

_comparisons: Memo[list[_Device]] = Memo(8)


def of(db: Db, project: Project, base: str, head: str) -> ReleaseReport:
    """A device that did not measure one of the commits gives its nearest ancestor that it did."""
    base_id = history.get_commit(db, project, base, "base")
    head_id = history.get_commit(db, project, head, "head")
    known, analysed = history.of(db, project), status.is_analysed(db, project)
    compare = partial(_compare, db, project, base, head_id)
    parts = _comparisons.get(db, project, (project.revision, analysed, base_id, head_id), compare)
    span = joins_at(known.trunk, base_id), joins_at(known.trunk, head_id)
    device_reports, suite_reports = _means(db, project, parts, max(span))
    rows = [row for part in parts for row in part.crossed.rows if not row.series.control]
    tagged = tags.by_commit(db, project.id)

    def name(revision: str, commit_id: int) -> str:
        sha = known.graph[commit_id].sha
        is_hash = sha.startswith(revision.lower()) or revision == sha
        return tagged.get(commit_id, [short(sha)])[-1] if is_hash else revision

    return ReleaseReport(
        base=known.graph[base_id].sha,
        head=known.graph[head_id].sha,
        base_name=name(base, base_id),
        head_name=name(head, head_id),
        backwards=span[1] < span[0] and head_id in known.trunk.positions,
        analysed=analysed,
        devices=device_reports,
        suites=suite_reports,
        environment=[part.crossed.change for part in parts if part.crossed.change],
        incidents=_incidents(db, project, known.trunk, span, {row.incident for row in rows}),
        **_sorted_out(rows),
    )


def default_range(db: Db, project: Project, head: str | None) -> tuple[str, str] | None:
    """The base and the head to offer, or None if the default branch has no runs."""
    known = history.of(db, project)
    if not known.trunk.measured:
        return None
    last = len(known.trunk.commits) - 1
    released = (name for name, position in releases(db, project).items() if position == last)
    head = head or next(released, known.default_branch)
    return next(iter(earlier_releases(db, project, head)), head), head


def earlier_releases(db: Db, project: Project, head: str | None) -> list[str]:
    """The tags before a head, newest first, or without any a commit some way back."""
    trunk = history.of(db, project).trunk
    end = trunk.measured[-1] if trunk.measured else -1
    if head:
        end = min(end, joins_at(trunk, history.get_commit(db, project, head, "head")))
    tagged = [name for name, position in releases(db, project).items() if position < end]
    earlier = trunk.measured[: bisect_left(trunk.measured, end)][-_UNTAGGED_COMMITS:]
    return tagged or [trunk.sha(position) for position in earlier[:1]]


def releases(db: Db, project: Project) -> dict[str, int]:
    """The default branch's tags since it was first measured, with their positions, newest first."""
    trunk = history.of(db, project).trunk
    placed = [
        (name, trunk.positions[commit_id])
        for name, commit_id in tags.commit_ids(db, project.id).items()
        if trunk.measured and trunk.positions.get(commit_id, -1) >= trunk.measured[0]
    ]
    return dict(sorted(placed, key=itemgetter(1))[::-1])


def _nearest(line: FirstParentLine, device_id: int, position: int) -> int | None:
    measured = line.measured_by(device_id)
    stop = bisect_right(measured, position)
    return measured[stop - 1] if stop else None


def _compare(db: Db, project: Project, base: str, head_id: int) -> list[_Device]:
    fork = comparisons.fork_of(db, project, base, head_id)
    line = history.of(db, project).line_holding(head_id)
    compare_with = cache(partial(comparisons.of, db, project, fork, also=()))
    parts = []
    for device in sorted(devices.of_project(db, project.id).values(), key=lambda d: d.name):
        base_at = _nearest(fork.line, device.id, fork.position)
        head_at = _nearest(line, device.id, line.positions[head_id])
        own_base = None if base_at is None else fork.line.commits[base_at]
        own_head = None if head_at is None else line.commits[head_at]
        base_sha = None if base_at is None else fork.line.sha(base_at)
        if head_at is None or own_head is None or (own_head == own_base and own_head != head_id):
            if base_sha and device.is_active:
                parts.append(_Device(device.name, base_sha, None, LinkedRows([], {})))
            continue
        comparison = compare_with(own_head)
        # The line may be newer than this snapshot of the runs.
        if not (own := comparison.devices.get(device.id)):
            continue
        quiet_ids = {key for block in own.rows.blocks for key in block.quiet_ids.tolist()}
        ids = {*(row.series.id for row in own.rows.listed), *own.rows.unlisted_ids} - quiet_ids
        crossed = LinkedRows(comparison.rows.of_series(db, sorted(ids)), {})
        if own_base in line.positions:
            span = line.positions[own_base], head_at
            crossed = across_epochs.link(db, project, line, device, span, crossed.rows, quiet_ids)
        behind = line.distance(head_at, line.positions[head_id])
        quiet = [speeds for block in own.rows.blocks for speeds in block.quiet_speeds()]
        base_behind: int | None = 0
        # Compare goes further back for a commit that ran, and ran in the head's environment.
        if (used := base_at if own.base is None else own.base) is not None:
            base_sha, base_behind = fork.line.sha(used), fork.line.distance(used, fork.position)
        head_sha = line.sha(head_at)
        parts.append(_Device(device.name, base_sha, head_sha, crossed, behind, base_behind, quiet))
    return parts


def _means(
    db: Db, project: Project, parts: Sequence[_Device], head: int
) -> tuple[list[DeviceReport], list[SuiteReport]]:
    linked = scores.by_device(db, project)

    def with_margin(part: _Device, cases: Cases, suite: str | None) -> _Part:
        linked_scores = linked[part.name].scores(suite) if part.name in linked else None
        return cases, intervals.margin(cases, linked_scores, head) if cases.slowdowns else 0

    device_reports = []
    of_suites: defaultdict[str, list[_Part]] = defaultdict(list)
    for part in parts:
        by_suite, whole, suites = _cases_by_suite(part), Cases(), []
        for suite in sorted(by_suite, key=natural_key):
            whole.add(**vars(by_suite[suite]))
            of_suites[suite].append(with_margin(part, by_suite[suite], suite))
            suites.append(SuiteReport(suite=suite, **vars(_mean(of_suites[suite][-1:]))))
        linked_rows = [row for row in part.crossed.rows if row.series.id in part.crossed.links]
        report = DeviceReport(
            device=part.name,
            base=part.base,
            head=part.head,
            behind=part.behind,
            base_behind=part.base_behind,
            linked=len(log_slowdowns(speed_ratios(linked_rows))),
            suites=suites,
            **vars(_mean([with_margin(part, whole, None)])),
        )
        device_reports.append(report)
    return device_reports, [
        SuiteReport(suite=suite, **vars(_mean(of_suites[suite])))
        for suite in sorted(of_suites, key=natural_key)
    ]


def _cases_by_suite(part: _Device) -> dict[str, Cases]:
    by_suite: defaultdict[str, Cases] = defaultdict(Cases)
    for row in part.crossed.rows:
        if logs := log_slowdowns(speed_ratios([row])):
            noises = [row.noise / abs(row.base)] if row.noise is not None and row.base else []
            by_suite[row.series.suite].add(logs, noises, part.crossed.links.get(row.series.id, 1))
    for speeds in part.quiet:
        by_suite[speeds.suite].add(speeds.slowdowns.tolist(), speeds.noises.tolist())
    return by_suite


def _mean(parts: Sequence[_Part]) -> Mean:
    """The noise of one device has nothing to do with that of another."""
    slowdown, cases = mean_slowdown((), (log for own, _ in parts for log in own.slowdowns))
    if slowdown is None:
        return Mean()
    width = math.hypot(*(len(own.slowdowns) * margin for own, margin in parts)) / cases
    factor = math.exp(min(width, 100))
    return Mean(slowdown=slowdown, interval=(slowdown / factor, slowdown * factor), cases=cases)


def _sorted_out(rows: Sequence[Difference]) -> dict[str, list[Difference]]:
    """The report's lists of rows, by their fields' names."""

    def size(row: Difference) -> float:
        if row.ratio:
            return abs(math.log(row.ratio))
        return math.log1p(abs(doubt.worsening(row.series, row.base, row.head)))

    def where(holds: Callable[[Difference], bool]) -> list[Difference]:
        return sorted(
            filter(holds, rows),
            key=lambda row: (-size(row), natural_key(row.series.title), row.series.id),
        )

    # A build that broke measured nothing, which does not mean that its cases were removed.
    unbuilt = {
        (row.series.device, row.series.variant)
        for row in rows
        if row.verdict == "failed" and is_build(row.series)
    }
    return {
        "gains": where(lambda row: row.verdict == "improvement"),
        "losses": where(lambda row: row.verdict == "regression"),
        "doubtful": where(lambda row: row.doubtful),
        "added": where(lambda row: row.verdict == "new" and row.base_status in (None, "skipped")),
        "removed": where(
            lambda row: (
                doubt.is_lost(row) and (row.series.device, row.series.variant) not in unbuilt
            )
        ),
        "broken": where(lambda row: row.verdict in _FAULTS and row.base_status != row.verdict),
        "still_broken": where(lambda row: row.base_status == row.verdict),
        "mended": where(
            lambda row: row.base_status in _FAULTS and row.verdict not in (*_FAULTS, "missing")
        ),
    }


def _incidents(
    db: Db, project: Project, trunk: FirstParentLine, span: tuple[int, int], named: Iterable[object]
) -> list[Incident]:
    """Those that the rows name, and the others that began in the span and outlast it."""
    first, last = sorted(span)

    def stands(incident: StoredIncident) -> bool:
        began = trunk.positions.get(incident.first_bad_id, -1)
        undone = trunk.positions.get(incident.recovered_in_id or 0, last + 1)
        is_change = incident.state != "noise" and incident.kind != "unstable"
        return is_change and incident.standing != "vanished" and first < began <= last < undone

    numbers = set(named)
    chosen = [
        incident
        for incident in incidents.listed(db, project.id, IncidentFilter())
        if incident.number in numbers or stands(incident)
    ]
    chosen.sort(key=lambda incident: trunk.positions.get(incident.first_bad_id, -1))
    return listing.describe(db, project, chosen, _MOST_CHANGES)
