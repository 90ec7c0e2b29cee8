"""Curves: a case's value against one of its numeric params, at one commit or several."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from opwatch.analysis.model import Point
from opwatch.errors import Invalid, NotFound
from opwatch.services.access.projects import did_you_mean
from opwatch.services.history import devices
from opwatch.services.overview import cells, rates
from opwatch.services.overview.cells import Place
from opwatch.services.overview.scores import require_suite
from opwatch.store import browsing, series
from opwatch.store import devices as device_store
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.series import SeriesFilter, StoredSeries
from opwatch_agent.wire.answers import Answer, Series
from opwatch_agent.wire.overview import Curve, CurveGap, CurvePoint
from opwatch_agent.wire.run import Scalar
from opwatch_agent.wire.text import natural_key

MOST_COMMITS = 8


class Sweep(Answer):
    """The cases of one name, which were measured at several values of a numeric param."""

    suite: str
    name: str
    params: list[str]
    """Those that can be `x`, the one with the most values first."""


def number(value: Scalar) -> float | None:
    """A param as a number. Text such as "1e6" or "0064" counts, and true and false do not."""
    if value is None or isinstance(value, bool):
        return None
    try:
        parsed = float(value)
    except ValueError:
        return None
    return parsed if math.isfinite(parsed) else None


def sweeps(db: Db, project: Project) -> list[Sweep]:
    """Those with the most sizes come first."""
    values: defaultdict[tuple[str, str], defaultdict[str, set[float]]]
    values = defaultdict(lambda: defaultdict(set))
    for suite, name, params in browsing.case_params(db, project.id):
        for param, value in params.items():
            if (size := number(value)) is not None:
                values[suite, name][param].add(size)
    ranked = []
    for (suite, name), sizes in values.items():
        counts = {param: len(known) for param, known in sizes.items() if len(known) > 1}
        if counts:
            params = sorted(counts, key=counts.__getitem__, reverse=True)
            rank = -counts[params[0]], natural_key(f"{suite}/{name}")
            ranked.append((rank, Sweep(suite=suite, name=name, params=params)))
    return [sweep for _, sweep in sorted(ranked, key=lambda entry: entry[0])]


def of(
    db: Db, project: Project, wanted: SeriesFilter, x: str, commits: Sequence[str]
) -> list[Curve]:
    """One for each device, backend, variant, commit and setting of the other params.

    A device that did not measure a commit gives its nearest ancestor that it did.
    """
    lines = chain.from_iterable(by_commit(db, project, wanted, x, commits or [""]))
    # Two commits may lead a device to the same ancestor, and so to the same line.
    return list({(curve.commit, *_series_ids(curve)): curve for curve in lines}.values())


def _series_ids(curve: Curve) -> list[int]:
    return [point.series for point in curve.points] + [gap.series for gap in curve.gaps]


def by_commit(
    db: Db, project: Project, wanted: SeriesFilter, x: str, commits: Sequence[str]
) -> list[list[Curve]]:
    """The lines at each of these commits, of which an empty one means the newest."""
    if len(commits) > MOST_COMMITS:
        raise Invalid(f"at most {MOST_COMMITS} commits can be drawn together", "commit")
    places = [cells.place_of(db, project, commit) for commit in commits]
    lines = _lines(_swept_series(db, project, wanted, x), x)
    return [list(_at(db, project, place, lines, x)) for place in places]


def _swept_series(db: Db, project: Project, wanted: SeriesFilter, x: str) -> list[StoredSeries]:
    require_suite(db, project, wanted.suite)
    if wanted.device:
        device_ids = {devices.get(db, project, wanted.device).id}
    else:
        device_ids = set(device_store.active(db, project.id))
    named = series.search(db, project.id, wanted)
    if not named:
        names = {name for _, name, _ in browsing.case_params(db, project.id)}
        if wanted.name not in names:
            hint = did_you_mean(wanted.name or "", sorted(names))
            raise NotFound(f"{project.name} has no case named {wanted.name!r}{hint}", "name")
    swept = [stored for stored in named if number(stored.item.params.get(x)) is not None]
    if named and not swept:
        params = (stored.item.params.items() for stored in named)
        numeric = {key for pairs in params for key, value in pairs if number(value) is not None}
        offered = ", ".join(sorted(numeric)) or "none"
        raise Invalid(f"{wanted.name} has no numeric param {x!r}. It has: {offered}", "x")
    return [stored for stored in swept if stored.device_id in device_ids]


def _others(item: Series, x: str) -> dict[str, Scalar]:
    return {key: value for key, value in item.params.items() if key != x}


def _lines(swept: Iterable[StoredSeries], x: str) -> list[list[StoredSeries]]:
    """The series of each line. One that has only ever failed joins every metric's line."""
    families: defaultdict[tuple[str, ...], list[StoredSeries]] = defaultdict(list)
    for stored in swept:
        item = stored.item
        others = json.dumps(_others(item, x), sort_keys=True)
        key = item.suite, item.version, others, item.device, item.backend, item.variant
        families[tuple(map(natural_key, key)) + key].append(stored)
    lines = []
    for _, family in sorted(families.items()):
        failed = [stored for stored in family if not stored.item.metric]
        by_metric = defaultdict(list)
        for stored in family:
            if stored.item.metric:
                by_metric[stored.item.metric, stored.item.unit].append(stored)
        lines += [by_metric[metric] + failed for metric in sorted(by_metric)] or [failed]
    return lines


def _at(
    db: Db, project: Project, place: Place, lines: Sequence[Sequence[StoredSeries]], x: str
) -> Iterator[Curve]:
    """Each line that has been tried by then. Its points share one commit."""
    wanted = list({stored.id: stored for line in lines for stored in line}.values())
    newest = cells.newest_points(db, place, wanted)
    measured = [(stored, newest[stored.id]) for stored in wanted if stored.id in newest]
    rated = rates.at_points(db, project, place.line, place.position, measured)
    for line in lines:
        tried = [(stored.item, newest[stored.id]) for stored in line if stored.id in newest]
        if not tried:
            continue
        position = max(point.position for _, point in tried)
        current: list[tuple[float, Series, Point]] = [
            (number(item.params[x]) or 0, item, point)
            for item, point in tried
            if point.position == position
        ]
        current.sort(key=lambda entry: entry[0])
        first = line[0].item
        yield Curve(
            **first.model_dump(include=set(Curve.model_fields) - {"params"}),
            commit=place.line.sha(position),
            epoch=current[0][2].epoch,
            params=_others(first, x),
            points=[
                CurvePoint(
                    x=size,
                    value=point.value,
                    series=item.id,
                    case=item.case,
                    **vars(rated[item.id]),
                )
                for size, item, point in current
                if point.status == "ok" and point.values
            ],
            gaps=[
                CurveGap(x=size, status=point.status, series=item.id, case=item.case)
                for size, item, point in current
                if point.status != "ok"
            ],
        )
