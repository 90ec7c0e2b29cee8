"""How small a slowdown the gate would catch in each series, and what would make that smaller."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import median

import numpy as np

from opwatch.analysis.model import Judgement, Point
from opwatch.analysis.order import BranchHistory
from opwatch.analysis.verdicts.arrays import quantile
from opwatch.analysis.verdicts.baselines import BASELINE, ENOUGH_HISTORY
from opwatch.analysis.verdicts.decision import Case
from opwatch.analysis.verdicts.judging import HISTORY, has_value, judge_together
from opwatch.services import history
from opwatch.services.history import devices, points
from opwatch.services.history.stored_changes import rule_for
from opwatch.services.memo import Memo
from opwatch.services.overview import cells
from opwatch.services.overview.scores import require_suite
from opwatch.services.policy import rules
from opwatch.store import devices as device_store
from opwatch.store import runs, series
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.series import SeriesFilter, StoredSeries
from opwatch_agent.wire.answers import Answer
from opwatch_agent.wire.overview import Noise
from opwatch_agent.wire.text import counted

QUIET = 0.05
"""A series in which the gate catches this much gets no advice."""
# Gaussian noise alone sets the limit at five to seven times the noise.
_OUTLIERS_DECIDE = 9
# Below this many seconds, a timer and a launch are a large part of what is measured.
_SHORT_CALL = 1e-5
# The correlation with a device's median series from which the machine is the likely cause.
_MOVES_TOGETHER = 0.7

_projects: Memo[list[Noise]] = Memo(8)
_devices: Memo[list[Noise]] = Memo(128)


class DeviceNoise(Answer):
    device: str
    series: int
    noise: float
    """The median over its series, as is `detectable`."""
    detectable: float
    worst: float
    quiet: int
    """In how many of its series the gate catches 5%."""


def of(db: Db, project: Project, device: str | None, suite: str | None) -> list[Noise]:
    """The series that are still measured, but for controls. The largest `detectable` is first."""
    require_suite(db, project, suite)
    name = device and devices.get(db, project, device).name
    ranked = _projects.get(db, project, project.revision, partial(_of_project, db, project))
    return [
        item
        for item in ranked
        if (not name or item.series.device == name) and (not suite or item.series.suite == suite)
    ]


def by_device(items: Sequence[Noise]) -> list[DeviceNoise]:
    """The noisiest first."""
    grouped = defaultdict(list)
    for item in items:
        grouped[item.series.device].append(item)
    summaries = [
        DeviceNoise(
            device=name,
            series=len(own),
            noise=median(item.noise for item in own),
            detectable=median(item.detectable for item in own),
            worst=max(item.detectable for item in own),
            quiet=sum(item.detectable <= QUIET for item in own),
        )
        for name, own in grouped.items()
    ]
    return sorted(summaries, key=lambda summary: -summary.detectable)


def _of_project(db: Db, project: Project) -> list[Noise]:
    line, active = history.of(db, project).trunk, device_store.active(db, project.id)
    listed = [
        stored
        for stored in series.search(db, project.id, SeriesFilter())
        if stored.device_id in active and stored.item.metric
    ]
    wanted = defaultdict(list)
    for stored in listed:
        wanted[stored.device_id].append(stored)
    ranked = []
    for device_id, own in wanted.items():
        recent = [line.commits[position] for position in line.measured_by(device_id)[-HISTORY:]]
        run_ids = tuple(run.id for run in runs.at_commits(db, recent, [device_id]))
        # A run changes the figures of its own device alone.
        key = (active[device_id].name, tuple(recent), run_ids, len(own), len(listed))
        settings = project.settings.model_dump_json(), project.policy_json, project.mutes_json
        compute = partial(_of_device, db, project, line, own, len(listed))
        ranked += _devices.get(db, project, (key, settings), compute)
    return sorted(ranked, key=lambda item: (-item.detectable, -item.noise, item.series.id))


def _of_device(
    db: Db, project: Project, line: BranchHistory, wanted: Sequence[StoredSeries], tested: int
) -> list[Noise]:
    """Each series is judged as the gate would judge a next commit that repeats its newest value."""
    measured = line.measured_by(wanted[0].device_id)
    if not measured:
        return []
    standing = cells.at(db, project, cells.Place(line, measured[-1]), wanted, with_rates=False)
    current = {cell.series.id for cell in standing if cell.status not in ("stale", "skipped")}
    wanted = [stored for stored in wanted if stored.id in current]
    recent = points.newest(db, line, wanted, min(HISTORY, len(measured)))
    by_epoch: defaultdict[str, list[tuple[StoredSeries, Case]]] = defaultdict(list)
    for stored in wanted:
        if not (valued := list(filter(has_value, recent[stored.id]))):
            continue
        last, item = valued[-1], stored.item
        past = [point for point in valued if point.epoch == last.epoch][-HISTORY:]
        head = last._replace(position=len(line.commits), values=(last.value,), tested=tested)
        case = Case(past, head, rule_for(project, item), item.unit, item.control)
        by_epoch[last.epoch].append((stored, case))
    return [item for pairs in by_epoch.values() for item in _judged(project, pairs)]


def _judged(project: Project, pairs: Sequence[tuple[StoredSeries, Case]]) -> Iterator[Noise]:
    cases, rulebook = [case for _, case in pairs], rules.of(project)
    outcomes = zip(pairs, judge_together(cases), _follow_the_device(cases), strict=True)
    for (stored, case), judged, follows in outcomes:
        if case.is_control or not judged.level or judged.detectable is None:
            continue
        rule = rulebook.resolve(stored.item)
        noise = abs((judged.noise or 0) / judged.level)
        detectable = judged.detectable
        if rule.ceiling is not None:
            # A ceiling is about the time taken, so a rate passes it by falling less.
            ceiling = rule.ceiling / (1 + rule.ceiling * (stored.item.better == "higher"))
            detectable = min(detectable, max(ceiling, rule.smallest))
        advice = _advice(case, judged, noise, follows=follows) if detectable > QUIET else ""
        yield Noise(
            series=stored.item,
            noise=noise,
            detectable=detectable,
            basis=judged.basis,
            points=len(case.history),
            muted=rule.mute,
            advice="It is muted, so it never fails the gate." if rule.mute else advice,
        )


def _follow_the_device(cases: Sequence[Case]) -> list[bool]:
    """Whether each series rises and falls with the median of them all."""
    recent = [case.history[-BASELINE:] for case in cases]
    positions = sorted({point.position for past in recent for point in past})[-BASELINE:]
    columns = {position: column for column, position in enumerate(positions)}
    costs = np.full((len(cases), len(positions)), np.nan)
    for row, (case, past) in enumerate(zip(cases, recent, strict=True)):
        usable = [point for point in past if point.position in columns and point.value > 0]
        sign = 1 if case.rule.better == "lower" else -1
        logs = [sign * math.log(point.value) for point in usable]
        costs[row, [columns[point.position] for point in usable]] = logs
    if min(costs.shape) < ENOUGH_HISTORY:
        return [False] * len(cases)
    moves = np.diff(costs)
    common = np.nan_to_num(quantile(moves.T))
    own = np.nan_to_num(moves)
    return list(own @ common > _MOVES_TOGETHER * np.linalg.norm(own, axis=1) * math.hypot(*common))


def _advice(case: Case, judged: Judgement, noise: float, *, follows: bool) -> str:
    detectable, count = judged.detectable or 0, len(case.history)
    if detectable <= case.rule.smallest:
        return "The policy's smallest change sets this limit, and noise does not."
    if count < ENOUGH_HISTORY:
        return f"Measure more commits: it has only {counted(count, 'point')} in this epoch."
    if count >= BASELINE and detectable > _OUTLIERS_DECIDE * noise:
        return "It has outliers or a recent jump. Keep other work off the device, and rerun."
    if follows:
        return "The whole device moves with it. Fix the clocks, and keep other work off the host."
    if _sampling_error(case.history[-BASELINE:]) > noise / 2:
        return "Take more samples: their spread explains much of the noise."
    if case.rule.is_time and (judged.level or 0) < _SHORT_CALL:
        return "The call is very short. Give it more work, or time many calls at once."
    if any(point.spread is not None for point in case.history[-BASELINE:]):
        return "Runs differ more than their samples do. Pin cores, or run each commit twice."
    return "Run each commit twice, or send samples to show where the noise comes from."


def _sampling_error(past: Sequence[Point]) -> float:
    """The standard error of a run's median, as a share of it."""
    errors = [
        point.spread * math.sqrt(math.pi / 2 / point.samples)
        for point in past
        if point.spread is not None and point.samples > 1
    ]
    return median(errors) if errors else 0
