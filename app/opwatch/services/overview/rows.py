"""The nested answers as flat rows, which is what a spreadsheet needs."""

from collections.abc import Iterable, Iterator

from opwatch_agent.wire.answers import Answer
from opwatch_agent.wire.overview import Curve, Mean, Rates, ReleaseReport
from opwatch_agent.wire.run import Scalar, Status


class MeanRow(Answer):
    device: str | None
    """Null for a suite's mean over all devices."""
    suite: str | None
    slowdown: float | None
    low: float | None
    high: float | None
    cases: int


class _Line(Answer):
    device: str
    backend: str
    variant: str
    commit: str
    suite: str
    name: str
    version: str
    metric: str
    unit: str
    params: dict[str, Scalar]
    x: float
    status: Status = "ok"
    value: float | None = None


class CurveRow(Rates, _Line):
    """One size of one line."""


def of_report(report: ReleaseReport) -> Iterator[MeanRow]:
    def row(device: str | None, suite: str | None, mean: Mean) -> MeanRow:
        low, high = mean.interval or (None, None)
        return MeanRow(
            device=device, suite=suite, slowdown=mean.slowdown, low=low, high=high, cases=mean.cases
        )

    for device in report.devices:
        yield row(device.device, None, device)
        yield from (row(device.device, suite.suite, suite) for suite in device.suites)
    yield from (row(None, suite.suite, suite) for suite in report.suites)


def of_curves(curves: Iterable[Curve]) -> Iterator[CurveRow]:
    for curve in curves:
        sizes = [CurveRow(**vars(curve), **vars(size)) for size in (*curve.points, *curve.gaps)]
        yield from sorted(sizes, key=lambda row: row.x)
