"""One case over commits, on every device."""

import sys
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import dropwhile

from opwatch.analysis import order
from opwatch.analysis.model import Point
from opwatch.analysis.order import FirstParentLine
from opwatch.analysis.thinning import thin
from opwatch.errors import Invalid, NotFound
from opwatch.services import history
from opwatch.services.compare import comparisons
from opwatch.services.history import History, long_series, points
from opwatch.services.history.points import Points
from opwatch.services.overview import rates
from opwatch.services.views import commit, line_choice, timeline_marks
from opwatch.services.views.timeline_model import Dot, Focus, Overlay, Timeline, Trace
from opwatch.store import browsing, changes, runs, series, tags
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.runs import StoredRun
from opwatch.store.series import SeriesFilter, StoredSeries
from opwatch_agent.wire import doubt
from opwatch_agent.wire.overview import Rates
from opwatch_agent.wire.run import Scalar

MOST_POINTS = 1200
# Conditions are read out of whole run documents: the newest, up to this many results in all.
_RESULTS_READ_FOR_CONDITIONS = 300_000

# By series id, commit id and epoch.
_Holding = Mapping[tuple[int, int, str], list[StoredRun]]


@dataclass(frozen=True)
class _Layer:
    """Points along one line, whose positions become x by adding `shift`."""

    line: FirstParentLine
    points: Points
    branch: str | None = None
    shift: int = 0
    has_base: bool = True
    # By series id, how many points it had before thinning.
    totals: Mapping[int, int] = field(default_factory=dict)


def of(db: Db, project: Project, case: int, focus: Focus) -> Timeline:
    case_series = series.search(db, project.id, SeriesFilter(case=case))
    if not case_series and (successor := browsing.successor_of_case(db, project.id, case)):
        case_series = series.search(db, project.id, SeriesFilter(case=successor))
    if not case_series:
        raise NotFound(f"{project.name} has no case {case}")
    # The chart takes its unit from the first, so those that have only ever failed come last.
    case_series.sort(key=lambda stored: (not stored.item.metric, stored.device_id, stored.id))
    drawn = [stored for stored in case_series if stored.id in focus.series]
    if not drawn and focus.thinned and focus.preferred is not None:
        drawn = line_choice.choose(db, case_series, focus.preferred)
    drawn = drawn or case_series
    known = history.of(db, project)
    trunk = known.trunk
    head = history.get_commit(db, project, focus.head, "head") if focus.head else None
    judged = []
    if focus.head:
        compared = comparisons.between(db, project, focus.base, focus.head).rows
        judged = sorted(compared.of_series(db, [item.id for item in drawn]), key=doubt.urgency)

    branch = _branch_layer(db, known, drawn, focus.branch, head)
    overlay = branch and Overlay(branch=branch.branch or "", has_base=branch.has_base)
    if branch and (focus.start or focus.end):
        branch = _cut(branch, *_bounds(db, project, focus, branch))
    # What a branch or a verdict rests on must be in view, however old it is.
    baselines = {sha for row in judged if row.baseline for sha in row.baseline.commits}
    anchors = [at for at in trunk.measured if trunk.sha(at) in baselines] if baselines else []
    anchors += [branch.shift - 1] if branch else []
    anchors += [trunk.positions[head]] if head in trunk.positions else []
    stored = changes.of_series(db, [stored_series.id for stored_series in drawn])
    steps = {*anchors, *(trunk.positions.get(row.commit_id, -1) for row in stored)}
    span = _span(db, project, drawn, focus, anchors, branch)
    whole = [_trunk_layer(db, trunk, drawn, focus, span, steps), *filter(None, [branch])]
    layers = [_thinned(layer, steps) for layer in whole] if focus.thinned else whole

    shown = {
        layer.line.commits[point.position]
        for layer in layers
        for series_points in layer.points.values()
        for point in series_points
    }
    holding = runs_holding(db, drawn, runs.at_commits(db, shown, {s.device_id for s in drawn}))
    conditions = _conditions(db, holding) if focus.with_conditions else {}
    references = _references(db, project, drawn, focus.reference, whole)
    levels = timeline_marks.levels(trunk, stored, whole[0].points)
    tagged = tags.commit_ids(db, project.id)
    tag_marks = [
        mark
        for layer in whole
        for mark in timeline_marks.tags_of(layer.line, tagged, layer.points, layer.shift)
    ]
    rated = {
        layer.branch: _newest_rates(db, project, drawn, layer) if focus.with_rates else {}
        for layer in layers
    }
    traces = [
        Trace(
            series=stored_series.item,
            branch=layer.branch,
            points=[
                _dot(layer, stored_series, point, holding, conditions) for point in series_points
            ],
            total=layer.totals.get(stored_series.id, len(series_points)),
            levels=[] if layer.branch else levels[stored_series.id],
            reference=references.get(stored_series.id),
            rates=rated[layer.branch].get(stored_series.id, Rates()),
        )
        for layer in layers
        for stored_series in drawn
        if (series_points := layer.points[stored_series.id])
    ]
    return Timeline(
        series=[stored_series.item for stored_series in case_series],
        drawn=[stored.id for stored in drawn],
        branches=[name for name in reversed(known.branches) if name != known.default_branch],
        traces=traces,
        commits={
            stored_series.sha: stored_series
            for stored_series in commit.described(db, project, shown).values()
        },
        incidents=timeline_marks.incidents_of(db, trunk, stored, whole[0].points),
        epochs=timeline_marks.epochs(db, project, drawn, whole[0].points),
        tags=sorted(tag_marks, key=lambda mark: mark.x),
        overlay=overlay,
        judged=judged,
        head=known.graph[head].sha if head else None,
    )


def runs_holding(
    db: Db, wanted: Sequence[StoredSeries], stored_runs: Sequence[StoredRun]
) -> _Holding:
    """Those of these runs that have a result for each series, the latest to arrive first."""
    holders = series.status_holders(db, [stored.id for stored in wanted])
    held = {}
    for layout, listed in runs.series_ids(db, stored_runs).items():
        ids = set(listed)
        held[layout] = [
            stored.id
            for stored in wanted
            if stored.id in ids or holders.get((stored.device_id, stored.family)) in ids
        ]
    holding = defaultdict(list)
    for run in reversed(stored_runs):
        for series_id in held[run.layout_id]:
            holding[series_id, run.commit_id, run.epoch].append(run)
    return dict(holding)


def _span(
    db: Db,
    project: Project,
    drawn: Sequence[StoredSeries],
    focus: Focus,
    anchors: Sequence[int],
    branch: _Layer | None,
) -> tuple[int, int] | None:
    """The first and last position to show, or None for the newest points, wherever they are."""
    trunk = history.of(db, project).trunk
    if focus.start or focus.end:
        return _bounds(db, project, focus, branch)
    if focus.last is None or focus.last >= len(trunk.measured):
        return 0, len(trunk.commits)
    if not (core := focus.around or (anchors and (min(anchors), max(anchors)))):
        return None
    devices = {stored.device_id for stored in drawn}
    measured = sorted({position for device in devices for position in trunk.measured_by(device)})
    first = max(0, bisect_left(measured, core[0]) - focus.last)
    near = measured[first : bisect_right(measured, core[1]) + focus.last] or [0]
    return near[0], near[-1]


def _trunk_layer(
    db: Db,
    trunk: FirstParentLine,
    drawn: Sequence[StoredSeries],
    focus: Focus,
    span: tuple[int, int] | None,
    steps: set[int],
) -> _Layer:
    if span is None:
        count = focus.last or 0
        recent = _Layer(trunk, points.newest(db, trunk, drawn, count))
        newest = sorted({point.position for shown in recent.points.values() for point in shown})
        return _cut(recent, min(newest[-count:], default=0), len(trunk.commits))
    positions = {}
    for device in {stored.device_id for stored in drawn}:
        measured = trunk.measured_by(device)
        positions[device] = measured[
            bisect_left(measured, span[0]) : bisect_right(measured, span[1])
        ]
    is_long = any(len(measured) > MOST_POINTS for measured in positions.values())
    if focus.thinned and is_long and not any(stored.is_build for stored in drawn):
        kept, totals = long_series.thinned(db, trunk, drawn, span, MOST_POINTS, steps)
        return _Layer(trunk, kept, totals=totals)
    if span == (0, len(trunk.commits)):
        return _Layer(trunk, points.whole(db, trunk, drawn))
    return _Layer(trunk, points.at(db, trunk, drawn, positions))


def _bounds(db: Db, project: Project, focus: Focus, branch: _Layer | None) -> tuple[int, int]:
    """The lowest and the highest x of a range that commits bound."""
    start = _x_of(db, project, focus.start, "from", branch) if focus.start else 0
    end = _x_of(db, project, focus.end, "to", branch) if focus.end else sys.maxsize
    return min(start, end), max(start, end)


def _x_of(db: Db, project: Project, revision: str, field: str, branch: _Layer | None) -> int:
    """Where a commit is drawn, or else where it forked from the default branch."""
    known = history.of(db, project)
    commit_id = history.get_commit(db, project, revision, field)
    if branch and commit_id in branch.line.positions:
        return branch.line.positions[commit_id] + branch.shift
    position = known.trunk.positions.get(commit_id)
    if position is None and (position := order.merge_base(known.trunk, commit_id)) is None:
        raise Invalid(f"{revision!r} shares no history with {known.default_branch}", field)
    return position


def _branch_layer(
    db: Db, known: History, drawn: Sequence[StoredSeries], name: str | None, head: int | None
) -> _Layer | None:
    """The commits of a branch, or of a judged head, that the default branch lacks."""
    trunk = known.trunk
    line = known.line_holding(head) if head and not name else known.line(name)
    own = [key for key in line.commits if key not in trunk.positions]
    if not own:
        return None
    fork = order.merge_base(trunk, own[0])
    if fork is None:
        own = list(dropwhile(lambda key: not known.graph[key].measured, own)) or own
    line = FirstParentLine(known.graph, own, [])
    positions = {stored.device_id: line.measured_by(stored.device_id) for stored in drawn}
    return _Layer(
        line,
        points.at(db, line, drawn, positions),
        name or min(known.graph[own[-1]].branches - {""}, default="head"),
        _commits_before(trunk, own[0]) if fork is None else fork + 1,
        has_base=fork is not None,
    )


def _commits_before(trunk: FirstParentLine, commit_id: int) -> int:
    """How many of the trunk's commits precede another commit, to judge by their times alone."""
    time = trunk.graph[commit_id].time
    older = (at for at in reversed(trunk.measured) if trunk.graph[trunk.commits[at]].time <= time)
    return next(older, -1) + 1


def _cut(layer: _Layer, low: int, high: int) -> _Layer:
    kept = {
        key: [point for point in shown if low <= point.position + layer.shift <= high]
        for key, shown in layer.points.items()
    }
    return replace(layer, points=kept)


def _thinned(layer: _Layer, steps: set[int]) -> _Layer:
    if layer.totals:
        return layer
    kept = {key: thin(shown, MOST_POINTS, steps) for key, shown in layer.points.items()}
    totals = {key: len(shown) for key, shown in layer.points.items()}
    return replace(layer, points=kept, totals=totals)


def _newest_rates(
    db: Db, project: Project, drawn: Sequence[StoredSeries], layer: _Layer
) -> dict[int, Rates]:
    newest = [(stored, shown[-1]) for stored in drawn if (shown := layer.points[stored.id])]
    end = max((point.position for _, point in newest), default=0)
    return rates.at_points(db, project, layer.line, end, newest)


def _conditions(db: Db, holding: _Holding) -> dict[int, dict[str, Scalar]]:
    latest = {held[0].id: held[0] for held in holding.values()}
    chosen, left = [], _RESULTS_READ_FOR_CONDITIONS
    for run in sorted(latest.values(), key=lambda run: run.started_at, reverse=True):
        if (left := left - run.result_count) < 0:
            break
        chosen.append(run.id)
    return {key: header.get("conditions", {}) for key, header in runs.headers(db, chosen).items()}


def _references(
    db: Db,
    project: Project,
    drawn: Sequence[StoredSeries],
    revision: str | None,
    layers: Sequence[_Layer],
) -> dict[int, float]:
    """Each series' value at a commit or its nearest measured ancestor, or else its first shown."""
    candidates: list[Mapping[int, Iterable[Point]]] = [layer.points for layer in layers]
    if revision:
        commit_id = history.get_commit(db, project, revision, "reference")
        line = history.of(db, project).line_holding(commit_id)
        newest = points.newest(db, line, drawn, 1, line.positions[commit_id])
        candidates.insert(0, {key: _nearest_first(shown) for key, shown in newest.items()})
    references: dict[int, float] = {}
    for candidate in candidates:
        for key, shown in candidate.items():
            if value := next((point.value for point in shown if point.value > 0), None):
                references.setdefault(key, value)
    return references


def _nearest_first(shown: Iterable[Point]) -> list[Point]:
    # A commit that was measured again in a new epoch counts as it was first measured.
    return sorted(shown, key=lambda point: -point.position)


def _dot(
    layer: _Layer,
    stored: StoredSeries,
    point: Point,
    holding: _Holding,
    conditions: Mapping[int, dict[str, Scalar]],
) -> Dot:
    held = holding.get((stored.id, layer.line.commits[point.position], point.epoch))
    return Dot(
        x=point.position + layer.shift,
        commit=layer.line.sha(point.position),
        epoch=point.epoch,
        status=point.status,
        value=point.value if point.values else None,
        spread=point.spread,
        runs=len(point.values),
        run=held[0].public_id if held else None,
        conditions=conditions.get(held[0].id, {}) if held else {},
    )
