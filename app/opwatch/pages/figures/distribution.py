"""Samples before and after a change, as two boxes over their points."""

from opwatch.pages.figures.parts import Part, value_axis
from opwatch.pages.series_styles import SeriesStyles
from opwatch.pages.sparklines import quantiles
from opwatch.services.views.incident import Distribution

_MOST_SAMPLES = 300


def figure(distribution: Distribution, styles: SeriesStyles) -> Part:
    series = distribution.series
    axis = value_axis([*distribution.before, *distribution.after], series.unit, log=False)
    sides = (
        ("after", distribution.after, styles.colour(series.device)),
        ("before", distribution.before, "var(--faint)"),
    )
    data = [
        {
            "type": "box",
            "boxpoints": "all",
            "pointpos": 0,
            "jitter": 0.6,
            "name": name,
            "x": [sample / axis.divisor for sample in quantiles(samples, _MOST_SAMPLES)],
            "marker": {"color": colour, "size": 5, "opacity": 0.8},
            "line": {"width": 1.25},
            "hoveron": "points",
            "hoverinfo": "x",
        }
        for name, samples, colour in sides
    ]
    layout = {
        "xaxis": axis.layout | {"nticks": 6, "hoverformat": ".4r"},
        "yaxis": {"showgrid": False},
    }
    return {"data": data, "layout": layout}
