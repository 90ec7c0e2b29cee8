"""Figures with one horizontal band for each device or column: dots, intervals and stacked bars."""

from collections.abc import Sequence
from typing import NamedTuple

from opwatch.pages.figures.parts import Part, lines, text
from opwatch.pages.series_styles import SeriesStyles

# With more dots than this in all, each band keeps an even sample of its own, ends included.
_MOST_DOTS = 1500
_LONGEST_NAME = 26


class Dot(NamedTuple):
    value: float
    about: str
    link: str


def layout(names: Sequence[Sequence[str]], xaxis: Part, reference: float | None = None) -> Part:
    """Each name is given as its lines, and the first is at the top.

    `reference` is marked with an upright line.
    """
    rule = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "x0": reference, "x1": reference}
    style = {"layer": "below", "line": {"color": "var(--muted)", "width": 1}}
    return {
        "xaxis": xaxis,
        "yaxis": {
            "range": [len(names) - 0.5, -0.5],
            "tickvals": list(range(len(names))),
            "ticktext": [lines(*(text(line, _LONGEST_NAME) for line in name)) for name in names],
            "showgrid": False,
        },
        "shapes": [] if reference is None else [rule | style],
    }


def sample(count: int, bands: int) -> list[int]:
    """The indices to draw out of `count` sorted values."""
    most = max(20, _MOST_DOTS // bands)
    if count <= most:
        return list(range(count))
    return [round(index * (count - 1) / (most - 1)) for index in range(most)]


def dots(band: int, device: str, drawn: Sequence[Dot], styles: SeriesStyles) -> Part:
    return {
        "name": text(device),
        "mode": "markers",
        "x": [dot.value for dot in drawn],
        # Neighbours take turns on five lines, so that they do not hide each other.
        "y": [band + ((2 * index + 2) % 5 - 2) / 9 for index in range(len(drawn))],
        "hovertext": [dot.about for dot in drawn],
        "hoverinfo": "text",
        "customdata": [dot.link for dot in drawn],
        "marker": {
            "color": styles.colour(device),
            "symbol": styles.shape(device),
            "size": 7,
            "opacity": 0.75,
        },
    }


def middle(band: int, value: float, about: str) -> Part:
    """An upright stroke at a band's mean or median."""
    return {
        "name": "middle",
        "mode": "markers",
        "x": [value],
        "y": [band],
        "hovertext": [about],
        "hoverinfo": "text",
        "marker": {
            "symbol": "line-ns",
            "size": 16,
            "line": {"color": "var(--text)", "width": 2},
        },
    }
