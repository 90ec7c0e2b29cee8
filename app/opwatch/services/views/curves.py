"""One case's curves, and their speed-up over an earlier commit or over a baseline."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import Field

from opwatch.analysis.verdicts.controls import ratio
from opwatch.services.overview import curves, matrix
from opwatch.services.overview.curves import Sweep
from opwatch.store import series
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.series import SeriesFilter
from opwatch_agent.wire.answers import Answer
from opwatch_agent.wire.overview import Curve
from opwatch_agent.wire.text import natural_key


@dataclass(frozen=True)
class Choice:
    """What the page was asked for. An empty text leaves the choice to the page."""

    x: str
    # The first is the one to look at, and is set against the second. Empty means the newest.
    commits: Sequence[str]
    # "none" asks for no baseline.
    baseline: str
    device: str
    backend: str
    metric: str
    # Other params to hold fixed, each as "key=value".
    fixed: Sequence[str]


class Line(Curve):
    is_earlier: bool
    """Whether it is of a commit other than the first."""
    speedups: dict[int, float]
    """By series id, how many times as good as the earlier commit or the baseline it is."""


class CurvesView(Answer):
    sweep: Sweep | None = None
    x: str = ""
    metric: str = ""
    baseline: str = ""
    lines: list[Line] = Field(default_factory=list)
    metrics: list[str] = Field(default_factory=list)
    baselines: list[str] = Field(default_factory=list)
    settings: dict[str, list[str]] = Field(default_factory=dict)
    """By each other param that varies, its values as "key=value"."""


def choose(sweeps: Sequence[Sweep], name: str, suite: str) -> Sweep | None:
    """A name may also be given as "suite/name", which is how the page's list offers it."""
    for sweep in sweeps:
        names = "", sweep.name, f"{sweep.suite}/{sweep.name}"
        if name in names and suite in ("", sweep.suite):
            return sweep
    return Sweep(suite=suite, name=name, params=[]) if name else None


def of(db: Db, project: Project, sweep: Sweep, choice: Choice) -> CurvesView:
    # Choices that were made for another case give way to this one's defaults.
    x = choice.x if choice.x in sweep.params or not sweep.params else sweep.params[0]
    wanted = SeriesFilter(
        device=choice.device or None,
        backend=choice.backend or None,
        suite=sweep.suite if sweep.params else sweep.suite or None,
        name=sweep.name,
    )
    commits = [*choice.commits[:1], *filter(None, choice.commits[1:])] or [""]
    newest, *earlier = curves.by_commit(db, project, wanted, x, commits)
    metrics = list(dict.fromkeys(curve.metric for curve in newest if curve.metric))
    usual = "time" if "time" in metrics else next(iter(metrics), "")
    metric = choice.metric if choice.metric in metrics else usual
    settings = _settings(newest)
    fixed = set(choice.fixed) & {setting for values in settings.values() for setting in values}

    def is_shown(curve: Curve) -> bool:
        return curve.metric in (metric, "") and fixed <= set(_settings_of(curve).values())

    shown = list(filter(is_shown, newest))
    baselines, rival = _baselines(db, project, wanted)
    baseline = choice.baseline if choice.baseline in (*baselines, "none") else rival
    if earlier:
        baseline, speedups = "", _over_commit(db, shown, earlier[0])
    elif baseline != "none":
        speedups = _over_baseline(db, project, shown, commits[0], baseline)
    else:
        speedups = {}
    lines = [_line(curve, speedups, is_earlier=False) for curve in shown]
    lines += [
        _line(curve, {}, is_earlier=True)
        for at_commit in earlier
        for curve in filter(is_shown, at_commit)
        if curve not in shown
    ]
    return CurvesView(
        sweep=sweep,
        x=x,
        metric=metric,
        baseline=baseline,
        lines=lines,
        metrics=metrics,
        baselines=baselines,
        settings=settings,
    )


def _line(curve: Curve, speedups: dict[int, float], *, is_earlier: bool) -> Line:
    own = {p.series: speedups[p.series] for p in curve.points if p.series in speedups}
    return Line(**vars(curve), is_earlier=is_earlier, speedups=own)


def _settings_of(curve: Curve) -> dict[str, str]:
    return {key: f"{key}={value}" for key, value in curve.params.items()}


def _settings(lines: Sequence[Curve]) -> dict[str, list[str]]:
    values = defaultdict(set)
    for curve in lines:
        for key, setting in _settings_of(curve).items():
            values[key].add(setting)
    return {key: sorted(known, key=natural_key) for key, known in values.items() if len(known) > 1}


def _baselines(db: Db, project: Project, wanted: SeriesFilter) -> tuple[list[str], str]:
    """Those that this case has, and the default: a device's second backend, which is a rival."""
    named = series.search(db, project.id, SeriesFilter(suite=wanted.suite, name=wanted.name))
    items = [stored.item for stored in named]
    offered = [
        f"{kind}:{name}"
        for kind in ("backend", "variant", "device")
        if len(names := {getattr(item, kind) for item in items}) > 1
        for name in sorted(names, key=natural_key)
    ]
    first = {item.device: item.backend for item in reversed(items)}
    rivals = (f"backend:{item.backend}" for item in items if item.backend != first[item.device])
    return offered, next(rivals, "none")


def _over_commit(db: Db, shown: Sequence[Curve], earlier: Sequence[Curve]) -> dict[int, float]:
    before = {p.series: (curve, p.value) for curve in earlier for p in curve.points}
    higher = {stored.id for stored in series.by_ids(db, before) if stored.item.better == "higher"}
    speedups = {}
    for curve in shown:
        for point in curve.points:
            then, value = before.get(point.series, (curve, None))
            # Values of two epochs are not alike, so their ratio would not be the code's.
            if then.commit != curve.commit and then.epoch == curve.epoch:
                pair = (value, point.value) if point.series in higher else (point.value, value)
                speedups[point.series] = ratio(*pair)
    return {key: speedup for key, speedup in speedups.items() if speedup}


def _over_baseline(
    db: Db, project: Project, shown: Sequence[Curve], commit: str, baseline: str
) -> dict[int, float]:
    selection = matrix.select(db, project, commit=commit, baseline=baseline)
    case_ids = [point.case for curve in shown for point in curve.points]
    return {
        cell.series.id: cell.speedup
        for cell in matrix.of_cases(db, project, selection, case_ids, with_rates=False)
        if cell.speedup and cell.baseline != cell.series.id
    }
