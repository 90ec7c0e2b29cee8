"""A case against one of its params on log axes, and the same lines as speed-ups."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from opwatch.pages import phrases
from opwatch.pages.figures.parts import RATIO, Part, lines, log_axis, text, value_axis
from opwatch.pages.links import Links
from opwatch.pages.series_styles import SeriesStyles
from opwatch.services.views.curves import CurvesView, Line
from opwatch_agent.wire import units
from opwatch_agent.wire.overview import CurvePoint
from opwatch_agent.wire.text import short

Quantity = Literal["value", "bandwidth", "compute"]

MOST_LINES = 48
_UNITS = {"bandwidth": "B/s", "compute": "FLOP/s"}
# A speed-up's axis spans at least these, so that noise alone does not fill the chart.
_LEAST_RATIOS = [0.9, 1.1]


class StyledLine(NamedTuple):
    line: Line
    # What tells it from the other lines of its device.
    label: str
    colour: str
    # As Plotly names it, and as SVG's `stroke-dasharray`.
    dash: tuple[str, str]


def styled(view: CurvesView, styles: SeriesStyles) -> list[StyledLine]:
    """Devices differ in colour and a device's lines in dashes. One device's lines take colours."""
    drawn = view.lines[:MOST_LINES]
    has_versions = len({line.version for line in drawn}) > 1
    has_lanes = len({(line.backend, line.variant) for line in drawn}) > 1
    is_one_device = len({line.device for line in drawn}) == 1
    kinds: defaultdict[str, list[str]] = defaultdict(list)
    styled_lines = []
    for line in drawn:
        words = [line.backend, line.variant] if has_lanes else []
        words += [short(line.version)] if has_versions else []
        words += [f"{key}={line.params[key]}" for key in view.settings if key in line.params]
        kind = " ".join(filter(None, words))
        if kind not in kinds[line.device]:
            kinds[line.device].append(kind)
        rank = kinds[line.device].index(kind)
        colour = styles.colour(line.device, rank if is_one_device else 0)
        dash = styles.dash_of_rank(0 if is_one_device else rank)
        if line.is_earlier:
            kind, dash = f"{kind} at {short(line.commit)}".strip(), ("dot", "2 2")
        styled_lines.append(StyledLine(line, kind, colour, dash))
    return styled_lines


def unit_of(line: Line, quantity: Quantity) -> str:
    return _UNITS.get(quantity, line.unit)


def figure(
    drawn: Sequence[StyledLine], x: str, quantity: Quantity, styles: SeriesStyles, links: Links
) -> Part | None:
    unit = next((unit_of(entry.line, quantity) for entry in drawn if entry.line.points), "")
    alike = [entry for entry in drawn if unit_of(entry.line, quantity) == unit]
    return _figure(alike, x, lambda _, point: getattr(point, quantity), unit, styles, links)


def speedups(
    drawn: Sequence[StyledLine], x: str, styles: SeriesStyles, links: Links
) -> Part | None:
    drawing = _figure(drawn, x, lambda line, p: line.speedups.get(p.series), RATIO, styles, links)
    if drawing:
        rule = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": 1, "y1": 1}
        style = {"layer": "below", "line": {"color": "var(--muted)", "width": 1}}
        drawing["layout"]["shapes"] = [rule | style]
        ratios = [ratio for entry in drawn for ratio in entry.line.speedups.values()]
        drawing["layout"]["yaxis"] = log_axis(ratios + _LEAST_RATIOS, RATIO)
    return drawing


def _figure(
    drawn: Sequence[StyledLine],
    x: str,
    measure: Callable[[Line, CurvePoint], float | None],
    unit: str,
    styles: SeriesStyles,
    links: Links,
) -> Part | None:
    values = [
        value
        for line, *_ in drawn
        for point in line.points
        if (value := measure(line, point)) is not None
    ]
    if not values:
        return None
    axis = value_axis(values, unit, log=min(values) > 0)

    def trace(line: Line, label: str, colour: str, dash: tuple[str, str]) -> Part:
        def about(point: CurvePoint) -> str:
            return lines(
                f"<b>{text(units.show(measure(line, point) or 0, unit))}</b>",
                text(f"{x}={phrases.fact(point.x)} · {short(line.commit)}"),
                text(f"{line.device} {label}"),
                text(phrases.rates(point)),
            )

        # A size that has no value breaks the line, so that nothing is drawn through it.
        known = {point.x: point for point in line.points if measure(line, point) is not None}
        sizes = sorted({*known, *(gap.x for gap in line.gaps)})
        points = [known.get(size) for size in sizes]
        return {
            "name": text(f"{line.device} {label}".strip()),
            "mode": "lines+markers",
            "cliponaxis": False,
            "x": sizes,
            "y": [point and (measure(line, point) or 0) / axis.divisor for point in points],
            "hovertext": [point and about(point) for point in points],
            "hoverinfo": "text",
            "hoverlabel": {"bordercolor": colour},
            "customdata": [p and links.case(p.case, series=p.series) for p in points],
            "line": {"color": colour, "width": 1.25, "dash": dash[0]},
            "marker": {
                "color": colour,
                "size": 7,
                "symbol": styles.shape(line.device) + ("-open" if line.is_earlier else ""),
            },
        }

    data = [trace(*entry) for entry in drawn]
    sizes = sorted({size for trace_data in data for size in trace_data["x"]})
    xaxis = {
        "type": "log" if sizes[0] > 0 else "linear",
        "tickvals": sizes,
        "ticktext": list(map(phrases.size, sizes)),
        "tickangle": 0,
        "title": {"text": text(x)},
    }
    layout = {"xaxis": xaxis, "yaxis": axis.layout}
    return {"data": data, "layout": layout, "linked": True}
