"""How small a slowdown the gate would catch in each series, and what would make that smaller."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median

import numpy as np

from opwatch.analysis.model import Judgement
from opwatch.analysis.order import FirstParentLine
from opwatch.analysis.verdicts.baselines import BASELINE
from opwatch.analysis.verdicts.decision import Case
from opwatch.analysis.verdicts.judging import HISTORY, has_value, judge_sibling, judge_with_blocks
from opwatch.services import history
from opwatch.services.compare import plain_series
from opwatch.services.compare.plain_series import PlainSeries
from opwatch.services.history import devices, points
from opwatch.services.history.stored_changes import rule_for
from opwatch.services.memo import Memo
from opwatch.services.overview import cells, noise_advice
from opwatch.services.overview.scores import require_suite
from opwatch.services.policy import rules
from opwatch.services.policy.rules import EffectiveRule
from opwatch.store import devices as device_store
from opwatch.store import runs, series
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.series import SeriesFilter, StoredSeries
from opwatch_agent.wire.answers import Answer, Series
from opwatch_agent.wire.overview import Noise

QUIET = 0.05
"""A series in which the gate catches this much gets no advice."""
# A ceiling within so many standard deviations is passed by chance about once in a hundred runs.
_PASSED_BY_CHANCE = 2.5
_BROKEN = "Its newest result is wrong or failed, so these figures are from before it broke."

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
            quiet=sum(item.detectable <= QUIET and not item.muted for item in own),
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
    db: Db, project: Project, line: FirstParentLine, wanted: Sequence[StoredSeries], tested: int
) -> list[Noise]:
    """Each series is judged as the gate would judge a next commit that repeats its newest value."""
    measured = line.measured_by(wanted[0].device_id)
    if not measured:
        return []
    plain = plain_series.read_newest(db, project, line, wanted[0].device_id)
    plain_ids = {key for part in plain for key in part.ids.tolist()}
    others = [stored for stored in wanted if stored.id not in plain_ids]
    standing = cells.at(db, project, cells.Place(line, measured[-1]), others, with_rates=False)
    current = {cell.series.id for cell in standing if cell.status not in ("stale", "skipped")}
    judge = _Judge(db, project, line, {stored.id: stored for stored in wanted}, tested)
    cases = judge.cases(current, HISTORY)
    epochs = {case.head.epoch for case in cases.values()} | {part.epoch for part in plain}
    faults = {cell.series.id for cell in standing if cell.status in ("wrong", "failed")}
    return [
        item.model_copy(update={"advice": _BROKEN}) if item.series.id in faults else item
        for epoch in epochs
        for item in judge.rank(
            {key: case for key, case in cases.items() if case.head.epoch == epoch},
            [part for part in plain if part.epoch == epoch],
        )
    ]


@dataclass(frozen=True)
class _Judge:
    """Judges one device's series. Its dictionaries are by series id."""

    db: Db
    project: Project
    line: FirstParentLine
    stored: dict[int, StoredSeries]
    tested: int

    def cases(self, ids: Collection[int], count: int) -> dict[int, Case]:
        """Each with up to `count` points of its newest epoch."""
        wanted = [self.stored[key] for key in sorted(ids)]
        if not wanted:
            return {}
        measured = self.line.measured_by(wanted[0].device_id)
        recent = points.newest(self.db, self.line, wanted, min(count, len(measured)))
        cases, end = {}, len(self.line.commits)
        for stored in wanted:
            if not (valued := list(filter(has_value, recent[stored.id]))):
                continue
            last, item = valued[-1], stored.item
            epoch_points = [point for point in valued if point.epoch == last.epoch][-count:]
            head = last._replace(position=end, values=(last.value,), tested=self.tested)
            rule = rule_for(self.project, item)
            cases[stored.id] = Case(epoch_points, head, rule, item.unit, item.control)
        return cases

    def rank(self, cases: dict[int, Case], plain: Sequence[PlainSeries]) -> Iterator[Noise]:
        """The series of one epoch. Of the plain ones, only those that need points have any read."""
        judged = judge_with_blocks([*cases.values()], {p.unit: p.block for p in plain}, self.tested)
        judgements = dict(zip(cases, judged.cases, strict=True))
        counts = {key: len(case.history) for key, case in cases.items()}
        unclear = {}
        for part in plain:
            block, ids = judged.blocks[part.unit], part.ids.tolist()
            counts |= zip(ids, (~np.isnan(part.block.values)).sum(axis=1).tolist(), strict=True)
            for row, key in enumerate(ids):
                if judgement := block.judgement(row, rule_for(self.project, self.stored[key].item)):
                    judgements[key] = judgement
                else:
                    unclear[key] = block.baselines.series(row), block.run
        loud = {key for key, judgement in judgements.items() if _is_loud(judgement)}
        follows = _follow_the_device(cases, plain)
        cases = cases | self.cases((loud | unclear.keys()) - cases.keys(), BASELINE)
        judgements |= {key: judge_sibling(cases[key], *known) for key, known in unclear.items()}

        rulebook = rules.of(self.project)
        for key, judgement in judgements.items():
            item = self.stored[key].item
            if item.control or not judgement.level or judgement.detectable is None:
                continue
            rule, advice = rulebook.resolve(item), ""
            noise = abs((judgement.noise or 0) / judgement.level)
            ceiling = _ceiling(rule, item)
            if rule.mute:
                advice = "It is muted, so it never fails the gate."
            elif ceiling < min(judgement.detectable, _PASSED_BY_CHANCE * noise):
                advice = "Its noise alone can pass the policy's ceiling and fail the gate."
            elif ceiling > QUIET and _is_loud(judgement):
                baseline_points, own_rule = cases[key].history[-BASELINE:], cases[key].rule
                advice = noise_advice.advice(
                    baseline_points, own_rule, judgement, follows=follows[key]
                )
            yield Noise(
                series=item,
                noise=noise,
                detectable=min(judgement.detectable, ceiling),
                basis=judgement.basis,
                points=counts[key],
                muted=rule.mute,
                advice=advice,
            )


def _is_loud(judgement: Judgement) -> bool:
    return (judgement.detectable or 0) > QUIET


def _ceiling(rule: EffectiveRule, item: Series) -> float:
    """The change, as a share of the level, from which the policy fails a series in any noise."""
    if rule.ceiling is None:
        return math.inf
    # A ceiling is about the time taken, so a rate passes it by falling less.
    return max(rule.ceiling / (1 + rule.ceiling * (item.better == "higher")), rule.smallest)


def _follow_the_device(cases: dict[int, Case], plain: Sequence[PlainSeries]) -> dict[int, bool]:
    ids = [*cases, *(key for part in plain for key in part.ids.tolist())]
    costs = np.full((len(ids), BASELINE), np.nan)
    positions = np.zeros(costs.shape, np.int64)
    for row, case in enumerate(cases.values()):
        usable = [point for point in case.history[-BASELINE:] if point.value > 0]
        sign = 1 if case.rule.better == "lower" else -1
        costs[row, : len(usable)] = [sign * math.log(point.value) for point in usable]
        positions[row, : len(usable)] = [point.position for point in usable]
    start = len(cases)
    for part in plain:
        values = part.block.values[:, -BASELINE:]
        own = slice(start, start := start + len(values)), slice(values.shape[1])
        costs[own], positions[own] = part.block.costs(values), part.block.positions[:, -BASELINE:]
    return dict(zip(ids, noise_advice.follow_the_device(costs, positions), strict=True))
