"""The matrix's columns side by side: their coverage, speed-ups or shares of the peak."""

from collections.abc import Callable, Sequence
from statistics import median

from opwatch.pages import phrases
from opwatch.pages.figures import bands
from opwatch.pages.figures.parts import RATIO, Part, lines, log_axis, text
from opwatch.pages.links import Links
from opwatch.pages.series_styles import SeriesStyles
from opwatch.services.views.matrix import Column
from opwatch_agent.wire import report
from opwatch_agent.wire.overview import Cell
from opwatch_agent.wire.text import counted

# The style sheet has a `--status-*` colour for each.
STATUSES = {
    "ok": "measured",
    "stale": "stale",
    "skipped": "unsupported",
    "failed": "failed",
    "wrong": "wrong",
    "never": "never measured",
}


def _names(columns: Sequence[Column]) -> list[list[str]]:
    return [[column.device, phrases.lane(column.cells[0].series)] for column in columns]


def coverage(columns: Sequence[Column]) -> Part:
    data = [
        {
            "type": "bar",
            "orientation": "h",
            "name": words,
            "x": [column.statuses.get(status, 0) for column in columns],
            "y": list(range(len(columns))),
            "width": 0.6,
            "hovertext": [
                lines(
                    text(report.place(column.cells[0].series)),
                    f"{column.statuses.get(status, 0):,} {words}",
                )
                for column in columns
            ],
            "hoverinfo": "text",
            "marker": {"color": f"var(--status-{status})"},
        }
        for status, words in STATUSES.items()
    ]
    xaxis: Part = {"title": {"text": "Cases"}, "tickformat": ",d"}
    if sum(columns[0].statuses.values()) < 10:
        xaxis["dtick"] = 1
    layout = bands.layout(_names(columns), xaxis) | {"barmode": "stack"}
    return {"data": data, "layout": layout}


def speedups(columns: Sequence[Column], styles: SeriesStyles, links: Links) -> Part | None:
    compared = [column for column in columns if column.speedup and not column.is_baseline]
    data = _dots(compared, lambda cell: cell.speedup, phrases.times, styles, links)
    for band, column in enumerate(compared):
        about = f"{phrases.times(column.speedup or 1)}, the geometric mean of "
        data.append(bands.middle(band, column.speedup or 1, about + counted(column.cases, "case")))
    values = [1, *(value for trace in data for value in trace["x"])]
    xaxis = log_axis(values, RATIO)
    layout = bands.layout(_names(compared), xaxis, reference=1)
    return {"data": data, "layout": layout, "linked": True} if compared else None


def peak_shares(columns: Sequence[Column], styles: SeriesStyles, links: Links) -> Part | None:
    def share(cell: Cell) -> float | None:
        return None if cell.series.control else cell.peak_share

    rated = [column for column in columns if any(map(share, column.cells))]
    data = _dots(rated, share, phrases.percent, styles, links)
    for band, column in enumerate(rated):
        middle = median(filter(None, map(share, column.cells)))
        data.append(bands.middle(band, middle, f"{phrases.percent(middle)}, the median"))
    xaxis = {"tickformat": ".0%", "autorangeoptions": {"include": [0, 1.02]}}
    layout = bands.layout(_names(rated), xaxis, reference=1)
    return {"data": data, "layout": layout, "linked": True} if rated else None


def _dots(
    columns: Sequence[Column],
    measure: Callable[[Cell], float | None],
    in_words: Callable[[float], str],
    styles: SeriesStyles,
    links: Links,
) -> list[Part]:
    def dot(cell: Cell) -> bands.Dot:
        value, item = measure(cell) or 0, cell.series
        about = lines(f"<b>{in_words(value)}</b>", text(report.case(item)))
        return bands.Dot(value, about, links.case(item.case, series=item.id))

    data = []
    for band, column in enumerate(columns):
        cells = sorted(filter(measure, column.cells), key=lambda cell: measure(cell) or 0)
        drawn = [dot(cells[index]) for index in bands.sample(len(cells), len(columns))]
        data.append(bands.dots(band, column.device, drawn, styles))
    return data
