"""From a series' points to the case that is judged, and from the judgement to its row."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from opwatch.analysis.model import Judgement, Point, Rule
from opwatch.analysis.order import FirstParentLine
from opwatch.analysis.ratios import TOO_FAST, is_too_fast
from opwatch.analysis.verdicts import controls
from opwatch.analysis.verdicts.decision import NEIGHBOURS, Case
from opwatch.analysis.verdicts.judging import HISTORY, has_value
from opwatch.services import history
from opwatch.services.history import points
from opwatch.services.history.points import Points, Window
from opwatch.services.history.stored_changes import rule_for
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.series import StoredSeries
from opwatch_agent.wire.answers import Baseline, Difference, Verdict

_OPPOSITE: dict[Verdict, Verdict] = {"regression": "improvement", "improvement": "regression"}


@dataclass(frozen=True)
class _Side:
    """A commit's place on a line, and by series id the points around it."""

    line: FirstParentLine
    position: int
    points: Points

    def split(self, series_id: int, epoch: str) -> tuple[list[Point], list[Point]]:
        """A series' points in an epoch up to this commit, and those after it."""
        in_epoch = [point for point in self.points[series_id] if point.epoch == epoch]
        end = sum(point.position <= self.position for point in in_epoch)
        return in_epoch[:end], in_epoch[end:]


class Ends(NamedTuple):
    """One series' two values."""

    stored: StoredSeries
    base: Point | None
    head: Point
    # The newest point up to the base, whatever its status.
    last: Point | None
    # Whether the judgement runs from the head to the base.
    is_swapped: bool = False


class Pair(NamedTuple):
    ends: Ends
    case: Case


def pairs(
    db: Db,
    project: Project,
    line: FirstParentLine,
    fork: int,
    head_id: int,
    wanted: Sequence[StoredSeries],
    at_head: Points,
    at_base: Points,
) -> list[Pair]:
    """The search for a base begins at the position `fork` of `line`."""
    if not wanted:
        return []
    trunk = history.of(db, project).trunk
    base_side, head_side = _sides(db, trunk, line, fork, head_id, wanted, at_head)
    # What counts is how many series the comparison tests, and not how many the head's run has.
    return [
        _pair(
            stored,
            rule_for(project, stored.item),
            _head_point(at_head[stored.id], base_side.points[stored.id], fork)._replace(tested=1),
            at_base.get(stored.id, ()),
            base_side,
            head_side,
        )
        for stored in wanted
    ]


def _sides(
    db: Db,
    trunk: FirstParentLine,
    line: FirstParentLine,
    fork: int,
    head_id: int,
    wanted: Sequence[StoredSeries],
    at_head: Points,
) -> tuple[_Side, _Side | None]:
    """The base's side, and the head's if it lies on the base's line or the default branch."""
    epochs: defaultdict[int, set[str]] = defaultdict(set)
    for stored in wanted:
        epochs[stored.device_id].update(point.epoch for point in at_head[stored.id])

    def read(line: FirstParentLine, position: int, before: int) -> _Side:
        def suffices(window: Window) -> bool:
            counts = Counter(point.epoch for point in window.points if point.position <= position)
            return not window.cut_before or max(counts.values(), default=0) >= before

        span, margins = (position, position), (before, NEIGHBOURS + 1)
        windows = points.around(db, line, wanted, span, margins, suffices, epochs)
        return _Side(line, position, {key: window.points for key, window in windows.items()})

    base_side = read(line, fork, HISTORY)
    if (position := line.positions.get(head_id)) is None:
        position = trunk.positions.get(head_id)
        return base_side, None if position is None else read(trunk, position, HISTORY)
    if position in (fork, fork + 1):
        return base_side, replace(base_side, position=position)
    return base_side, read(line, position, HISTORY if position < fork else NEIGHBOURS)


def _head_point(heads: Sequence[Point], base_points: Sequence[Point], fork: int) -> Point:
    """A head that was measured in several epochs is judged in the newest one that has a past."""
    if len(heads) == 1:
        return heads[0]
    known = {point.epoch for point in base_points if point.values and point.position <= fork}
    return max(
        heads, key=lambda p: (p.status == "wrong", bool(p.values), p.epoch in known, p.measured_at)
    )


def _pair(
    stored: StoredSeries,
    rule: Rule,
    head: Point,
    near_base: Sequence[Point],
    base_side: _Side,
    head_side: _Side | None,
) -> Pair:
    to_base, after_base = base_side.split(stored.id, head.epoch)
    last = max([*to_base[-1:], *near_base], key=lambda p: (p.position, p.measured_at), default=None)

    def measures_work(point: Point) -> bool:
        return has_value(point) and rule.is_plausible(point.value)

    base = next(filter(measures_work, reversed(to_base)), None) if measures_work(head) else None
    is_comparable = base is not None
    base = base or next((point for point in reversed(to_base) if point.values), None)
    case = Case(to_base, head, rule, stored.item.unit, stored.item.control, after_base)
    if not (base and head_side and is_comparable):
        return Pair(Ends(stored, base, head, last), case)

    # The newer commit is judged against the older one's past, and a branch against the default
    # branch, whichever of them was named as the base.
    to_head, after_head = head_side.split(stored.id, head.epoch)
    is_on_line = head_side.line is base_side.line
    is_swapped = not is_on_line or head_side.position < base.position
    if is_swapped:
        case = replace(case, history=to_head, head=base._replace(tested=head.tested))
        after_older, to_newer, after_newer = after_head, to_base, after_base
    else:
        after_older, to_newer, after_newer = after_base, to_head, after_head
    case = replace(case, after_base=after_older)
    if is_on_line:
        older, newer = sorted((base.position, head_side.position))
        case = replace(
            case,
            after_base=[point for point in after_older if point.position < newer],
            before_head=[point for point in to_newer if older < point.position < newer],
            after_head=after_newer,
        )
    return Pair(Ends(stored, base, head, last, is_swapped), case)


def row(line: FirstParentLine, ends: Ends, judgement: Judgement) -> Difference:
    base, head = ends.base, ends.head
    if base and ends.is_swapped:
        judgement = _reversed(judgement, base)
    verdict, reason = judgement.verdict, judgement.reason
    if verdict in _OPPOSITE and base and base.builds & head.builds:
        verdict, reason = (
            "inconclusive",
            "the build is the same as the base's, so the machine moved",
        )
    value = head.value if head.values else None
    ratio = controls.ratio(base.value if base else None, value)
    is_implausible = judgement.is_implausible
    if verdict in ("improvement", "inconclusive") and is_too_fast(ends.stored.item, ratio):
        verdict, reason, is_implausible = "inconclusive", TOO_FAST, True
    baseline = None
    if judgement.level is not None:
        baseline = Baseline(level=judgement.level, commits=list(map(line.sha, judgement.baseline)))
    return Difference(
        series=ends.stored.item,
        base=base.value if base else None,
        head=value,
        ratio=ratio,
        verdict=verdict,
        reason=reason,
        base_commit=line.sha(base.position) if base else None,
        base_status=ends.last.status if ends.last else None,
        baseline=baseline,
        noise=judgement.noise,
        basis=judgement.basis,
        judged_ratio=judgement.ratio,
        detectable=judgement.detectable,
        implausible=is_implausible,
    )


def _reversed(judgement: Judgement, base: Point) -> Judgement:
    """A judgement of the base against the head, read the other way."""
    reason = judgement.reason and f"judged from the head to the base: {judgement.reason}"
    return replace(
        judgement,
        verdict=_OPPOSITE.get(judgement.verdict, judgement.verdict),
        reason=reason,
        level=base.value,
        baseline=(base.position,),
        ratio=controls.ratio(judgement.ratio, 1),
    )
