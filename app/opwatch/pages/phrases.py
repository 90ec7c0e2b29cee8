"""Numbers, times and names as pages write them."""

from collections.abc import Iterable
from datetime import UTC, datetime

from opwatch.analysis.ratios import size_of
from opwatch_agent.wire import report, units, wording
from opwatch_agent.wire.answers import Series
from opwatch_agent.wire.overview import Rates
from opwatch_agent.wire.run import Scalar

_SPANS = ((365 * 86400, "yr"), (30 * 86400, "mo"), (86400, "d"), (3600, "h"), (60, "min"))
# The sizes of change at which a heat map's cell takes a deeper shade.
_SHADES = (0.05, 0.2)
_SPEEDUP_SHADES = (0.05, 0.25, 1)
_SIZE_PREFIXES = ((2**30, "Gi"), (1e9, "G"), (2**20, "Mi"), (1e6, "M"), (1e3, "k"), (2**10, "Ki"))


def quantity(value: float | None, unit: str) -> str:
    return "–" if value is None else units.show(value, unit)


def change(ratio: float | None, series: Series) -> str:
    """Such as "31% slower", whichever way the metric runs."""
    if ratio is None:
        return "–"
    if size_of(ratio) < 0.0005:
        return "same"
    return wording.change(ratio, series)


def tone(ratio: float | None, series: Series) -> str:
    if ratio is None or ratio == 1:
        return ""
    return "worse" if wording.is_worse(series, ratio > 1) else "better"


def heat(ratio: float) -> int:
    return 1 + sum(size_of(ratio) >= shade for shade in _SHADES)


def speedup_heat(speedup: float) -> int:
    """From 0 to 3. Backends and devices differ far more than commits do."""
    return sum(size_of(speedup) >= shade for shade in _SPEEDUP_SHADES)


def times(factor: float) -> str:
    return units.show(factor, "") + "×"


def percent(share: float) -> str:
    if 0 < share < 0.0005:
        return "under 0.1%"
    return f"{share:,.0%}" if share >= 0.095 or share == round(share, 2) else f"{share:.1%}"


def size(value: float) -> str:
    """A param's value on an axis: 4,096, but 64Ki and 2M."""
    for factor, prefix in _SIZE_PREFIXES:
        if 10_000 <= abs(value) < 10_000 * factor and value % factor == 0:
            return f"{value / factor:g}{prefix}"
    return f"{value:,.12g}"


def leading_rate(rated: Rates) -> str:
    """The rate that is nearer to its peak, or else the one that is known."""
    if rated.compute and (rated.bound == "compute" or not rated.bandwidth):
        return units.show(rated.compute, "FLOP/s")
    return units.show(rated.bandwidth, "B/s") if rated.bandwidth else ""


def peak_share(rated: Rates) -> str:
    return f"{percent(rated.peak_share)} of peak {rated.bound}" if rated.peak_share else ""


def rates(rated: Rates) -> str:
    return ", ".join(filter(None, [leading_rate(rated), peak_share(rated)]))


def baseline_name(baseline: str) -> str:
    """Such as "backend torch" for "backend:torch"."""
    kind, _, name = baseline.partition(":")
    return f"{kind} {name}" if name else f"the results without a {kind}"


def label(word: str) -> str:
    """A kind, state or verdict as a label: "Wrong result"."""
    return word.replace("_", " ").capitalize()


def labelled(words: Iterable[str]) -> list[tuple[str, str]]:
    return [(word, label(word)) for word in words]


def sentence(message: str) -> str:
    return f"{message[:1].upper()}{message[1:]}."


def lane(series: Series) -> str:
    """What tells a series from the others of its case on its device."""
    return " ".join(filter(None, [series.backend, series.variant]))


def qualifiers(series: Series) -> str:
    """What tells a case from the others of its name."""
    params = [f"{key}={fact(value)}" for key, value in series.params.items()]
    return " ".join([*params, report.case(series).removeprefix(series.title).strip()]).strip()


def fact(value: Scalar) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.10g}"
    return "–" if value is None else str(value)


def duration(seconds: float) -> str:
    for length, unit in _SPANS:
        if seconds >= 2 * length or (unit == "min" and seconds >= length):
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"


def ago(at: datetime) -> str:
    seconds = (datetime.now(UTC) - at).total_seconds()
    if abs(seconds) < 60:
        return "just now"
    return f"{duration(seconds)} ago" if seconds > 0 else f"in {duration(-seconds)}"


def day(at: datetime) -> str:
    return f"{at.day} {at:%b %Y}"


def moment(at: datetime) -> str:
    return f"{day(at)}, {at:%H:%M} UTC"
