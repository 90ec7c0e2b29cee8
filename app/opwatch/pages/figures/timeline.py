"""A timeline as a figure: a line for each series, under the marks of what analysis found."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

from opwatch.pages import phrases
from opwatch.pages.figures import timeline_marks
from opwatch.pages.figures.parts import RATIO, Part, lines, log_axis, text, value_axis
from opwatch.pages.links import Links
from opwatch.pages.series_styles import SeriesStyles
from opwatch.services.views.timeline_model import Dot, Timeline, Trace
from opwatch_agent.wire import report
from opwatch_agent.wire.text import short

Scale = Literal["auto", "linear", "log"]

# Series whose levels are further apart than this flatten each other on a linear axis.
_FAR_APART = 5
# A relative axis spans at least these, so that noise alone does not fill the chart.
_LEAST_RATIOS = [0.9, 1.1]
_MOST_CONDITIONS = 8
_FAULT_SYMBOLS = {"wrong": "x", "failed": "square-x-open"}


@dataclass(frozen=True)
class Style:
    relative: bool = False
    scale: Scale = "auto"
    small: bool = False


def are_far_apart(timeline: Timeline) -> bool:
    levels = [median(values) for trace in timeline.traces if (values := _values(trace.points))]
    return bool(levels) and min(levels) > 0 and max(levels) > _FAR_APART * min(levels)


def shows_ratios(timeline: Timeline, style: Style) -> bool:
    """Series in units that do not convert can share only a relative axis."""
    return style.relative or len({trace.series.unit for trace in timeline.traces}) > 1


def figure(timeline: Timeline, style: Style, styles: SeriesStyles, links: Links) -> Part:
    relative = shows_ratios(timeline, style)
    # A series that has no positive value has no ratios, but its faults still show.
    bases = [trace.reference if relative else 1.0 for trace in timeline.traces]
    values = [
        value / base
        for trace, base in zip(timeline.traces, bases, strict=True)
        if base
        for value in _values(trace.points)
    ]
    log = style.scale == "log" or (
        style.scale == "auto" and not relative and are_far_apart(timeline) and min(values) > 0
    )
    axis = value_axis(values, RATIO if relative else timeline.series[0].unit, log=log)
    drawings = [
        _TraceDrawing(timeline, trace, base and base * axis.divisor, styles, style.small)
        for trace, base in zip(timeline.traces, bases, strict=True)
    ]
    data = [part for drawing in drawings for part in (*drawing.band(), *drawing.levels())]
    data += [part for drawing in drawings for part in (*drawing.line(), *drawing.baseline())]
    faults = [part for drawing in drawings for part in drawing.faults()]
    layout = {
        "xaxis": timeline_marks.commit_axis(timeline, small=style.small),
        "yaxis": axis.layout | {"domain": [0.1 if faults else 0, 1], "visible": bool(values)},
        # Wrong and failed results have no value, so they get a strip of their own.
        "yaxis2": {"domain": [0, 0.08], "visible": False, "range": [-1, 1]},
        **timeline_marks.marks(timeline, styles, links, small=style.small),
    }
    layout["xaxis"]["anchor"] = "y2" if faults else "y"
    if style.small:
        layout["yaxis"]["nticks"] = 5
    if relative and log:
        layout["yaxis"] |= log_axis([value for value in values if value > 0] + _LEAST_RATIOS, RATIO)
    elif relative:
        layout["yaxis"]["autorangeoptions"] = {"include": _LEAST_RATIOS}
    elif len(set(values)) == 1 and values[0] and not log:
        # Around a lone value Plotly would span one unit, whatever its size.
        around = [values[0] / axis.divisor * ratio for ratio in _LEAST_RATIOS]
        layout["yaxis"]["autorangeoptions"] = {"minallowed": min(around), "maxallowed": max(around)}
    return {"data": data + faults, "layout": layout, "runs": links.page("runs")}


def _values(dots: Sequence[Dot]) -> list[float]:
    return [dot.value for dot in dots if dot.value is not None]


@dataclass(frozen=True)
class _TraceDrawing:
    """Draws one trace, whose values it divides by `divisor`."""

    timeline: Timeline
    trace: Trace
    divisor: float | None
    styles: SeriesStyles
    small: bool

    @property
    def colour(self) -> str:
        return self.styles.colour(self.trace.series.device)

    def _y(self, value: float | None) -> float | None:
        return None if value is None or not self.divisor else float(f"{value / self.divisor:.7g}")

    def _epochs(self) -> list[list[Dot]]:
        """No line joins two epochs, since their values are not alike."""
        epochs: dict[str, list[Dot]] = {}
        for dot in self.trace.points:
            if dot.status != "skipped":
                epochs.setdefault(dot.epoch, []).append(dot)
        return list(epochs.values())

    def line(self) -> Iterator[Part]:
        series, on_branch = self.trace.series, bool(self.trace.branch)
        dots = [dot for epoch in self._epochs() for dot in (*epoch, None)]
        count = len(self.timeline.commits)
        size = 8 if on_branch or count <= 12 else 5.5 if count <= 130 else 3.5
        dash = "dot" if on_branch else self.styles.dash(series, self.timeline.series)[0]
        yield self._hoverable(dots) | {
            "name": text(report.place(series)),
            "mode": "lines+markers",
            "cliponaxis": False,
            "y": [dot and self._y(dot.value) for dot in dots],
            "line": {"color": self.colour, "width": 1.25, "dash": dash},
            "marker": {
                "color": self.colour,
                "size": size,
                "maxdisplayed": 6 if self.small and count > 12 else 0,
                "symbol": self.styles.shape(series.device) + ("-open" if on_branch else ""),
            },
        }

    def band(self) -> Iterator[Part]:
        """One standard deviation of the samples on either side."""
        outline: list[tuple[int | None, float | None]] = []
        for epoch in self._epochs():
            known = [(d.x, d.value, min(d.spread, 0.9)) for d in epoch if d.value and d.spread]
            outline += [(x, value * (1 + spread)) for x, value, spread in known]
            outline += [(x, value * (1 - spread)) for x, value, spread in reversed(known)]
            outline += [(None, None)] if known else []
        if outline and not self.small:
            yield self._backdrop(outline, "spread") | {
                "fill": "toself",
                "fillcolor": self.colour,
                "opacity": 0.14,
                "line": {"width": 0},
            }

    def levels(self) -> Iterator[Part]:
        corners = [
            corner
            for level in self.trace.levels
            for corner in ((level.start, level.first), (level.end, level.last), (None, None))
        ]
        if corners and not self.small:
            line = {"color": "var(--text)", "width": 1}
            yield self._backdrop(corners, "level") | {"line": line, "opacity": 0.65}

    def baseline(self) -> Iterator[Part]:
        """The points that a verdict rests on, ringed, and their level."""
        row = next((r for r in self.timeline.judged if r.series == self.trace.series), None)
        if not row or not row.baseline:
            return
        # A commit may have been measured in several epochs, but a baseline lies in the head's.
        epochs = {
            dot.epoch
            for trace in self.timeline.traces
            for dot in trace.points
            if (trace.series, dot.commit, dot.value) == (row.series, self.timeline.head, row.head)
        }
        used = [
            dot
            for dot in self.trace.points
            if dot.commit in row.baseline.commits and dot.epoch in epochs
        ]
        if used:
            ring = {"symbol": "circle-open", "size": 11, "color": "var(--text)"}
            rings = self._backdrop([(dot.x, dot.value) for dot in used], "baseline")
            yield rings | {"mode": "markers", "marker": ring}
            ends = used[0].x, timeline_marks.x_of(self.timeline, self.timeline.head) or used[-1].x
            level = self._backdrop([(x, row.baseline.level) for x in ends], "baseline level")
            yield level | {"line": {"color": "var(--text)", "width": 1.25, "dash": "dash"}}

    def faults(self) -> Iterator[Part]:
        for status, symbol in _FAULT_SYMBOLS.items():
            if dots := [dot for dot in self.trace.points if dot.status == status]:
                yield self._hoverable(dots) | {
                    "name": status,
                    "mode": "markers",
                    "yaxis": "y2",
                    "y": [0] * len(dots),
                    "marker": {
                        "symbol": symbol,
                        "size": 6 if self.small else 8,
                        "color": self.colour,
                    },
                }

    def _backdrop(self, corners: Sequence[tuple[int | None, float | None]], name: str) -> Part:
        return {
            "name": name,
            "mode": "lines",
            "hoverinfo": "skip",
            "x": [x for x, _ in corners],
            "y": [self._y(value) for _, value in corners],
        }

    def _hoverable(self, dots: Sequence[Dot | None]) -> Part:
        return {
            "x": [dot and dot.x for dot in dots],
            "customdata": [dot and [dot.commit, dot.run] for dot in dots],
            "hovertext": [dot and self._hover(dot) for dot in dots],
            "hoverinfo": "text",
            "hoverlabel": {"bordercolor": self.colour},
        }

    def _hover(self, dot: Dot) -> str:
        series, commit = self.trace.series, self.timeline.commits[dot.commit]
        longest = 36 if self.small else 80
        value = phrases.quantity(dot.value, series.unit) if dot.status == "ok" else dot.status
        notes = [
            f"±{dot.spread:.1%}" if dot.spread else "",
            f"median of {dot.runs} runs" if dot.runs > 1 else "",
        ]
        day = phrases.day(commit.at) if commit.at else None
        where = [short(dot.commit), self.trace.branch, day]
        conditions = list(dot.conditions.items())[:_MOST_CONDITIONS]
        return lines(
            f"<b>{text(value)}</b> {' '.join(notes)}".rstrip(),
            text(report.place(series), longest),
            text(" · ".join(filter(None, where)), longest),
            text(commit.subject or "", longest),
            *(text(f"{name}: {phrases.fact(reading)}") for name, reading in conditions),
        )
