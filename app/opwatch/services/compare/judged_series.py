"""The statistical verdict on every series that a head measured, before any policy applies."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from opwatch.analysis.model import Point
from opwatch.analysis.order import BranchHistory
from opwatch.analysis.verdicts import controls
from opwatch.analysis.verdicts.judging import HISTORY, judge
from opwatch.services.history import points
from opwatch.services.history.points import Points, Window
from opwatch.services.history.stored_changes import rule_for
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.series import StoredSeries
from opwatch_agent.wire.answers import Baseline, Difference


def judge_all(
    db: Db,
    project: Project,
    line: BranchHistory,
    fork: int,
    head_id: int,
    wanted: Sequence[StoredSeries],
    at_head: Points,
    at_base: Points,
) -> dict[int, Difference]:
    """By series id, its row. The search for a base begins at the position `fork` of `line`."""
    epochs: defaultdict[int, set[str]] = defaultdict(set)
    for stored in wanted:
        epochs[stored.device_id].update(point.epoch for point in at_head[stored.id])
    past = _past(db, line, fork, wanted, epochs)
    rows = {}
    for stored in wanted:
        heads = [point._replace(tested=len(wanted)) for point in at_head[stored.id]]
        rows[stored.id] = _judged(
            project, line, fork, stored, heads, past[stored.id], at_base[stored.id]
        )
    slowed = [row for row in rows.values() if row.series.control and row.verdict == "regression"]
    for key, row in rows.items():
        if (
            row.verdict == "regression"
            and not row.series.control
            and any(
                control.series.device == row.series.device
                and controls.explains(control.ratio, row.ratio)
                for control in slowed
            )
        ):
            rows[key] = row.model_copy(
                update={"verdict": "inconclusive", "reason": "the control slowed too: rerun it"}
            )
    return rows


def _past(
    db: Db,
    line: BranchHistory,
    end: int,
    wanted: Sequence[StoredSeries],
    epochs: Mapping[int, set[str]],
) -> dict[int, list[Point]]:
    def suffices(window: Window) -> bool:
        counts = Counter(point.epoch for point in window.points)
        return not window.cut_before or max(counts.values(), default=0) >= HISTORY

    windows = points.around(db, line, wanted, (end, end), (HISTORY, 0), suffices, epochs)
    return {key: [p for p in window.points if p.position <= end] for key, window in windows.items()}


def _judged(
    project: Project,
    line: BranchHistory,
    fork: int,
    stored: StoredSeries,
    heads: Sequence[Point],
    past: Sequence[Point],
    near: Sequence[Point],
) -> Difference:
    # A head that was measured in several epochs is judged in the newest one that has a past.
    known = {point.epoch for point in past if point.values}
    head = max(
        heads, key=lambda p: (p.status == "wrong", bool(p.values), p.epoch in known, p.measured_at)
    )
    earlier = [point for point in past if point.epoch == head.epoch][-HISTORY:]
    judgement = judge(earlier, head._replace(position=fork + 1), rule_for(project, stored.item))
    base = next((point for point in reversed(earlier) if point.values), None)
    last = max([*earlier[-1:], *near], key=lambda p: (p.position, p.measured_at), default=None)
    verdict, reason = judgement.verdict, judgement.reason
    if verdict in ("regression", "improvement") and base and base.builds & head.builds:
        verdict, reason = (
            "inconclusive",
            "the build is the same as the base's, so the machine moved",
        )
    level, sha = judgement.level, line.sha
    value = head.value if head.values else None
    return Difference(
        series=stored.item,
        base=base.value if base else None,
        head=value,
        ratio=controls.ratio(base.value if base else None, value),
        verdict=verdict,
        reason=reason,
        base_commit=sha(base.position) if base else None,
        base_status=last.status if last else None,
        baseline=None
        if level is None
        else Baseline(level=level, commits=list(map(sha, judgement.baseline))),
        noise=judgement.noise,
        basis=judgement.basis,
    )
