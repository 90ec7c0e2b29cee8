"""Each device's score over commits, with tags and changes of environment marked."""

from collections.abc import Sequence

import numpy as np

from opwatch.analysis.scores import START
from opwatch.analysis.thinning import kept_indices
from opwatch.pages import phrases
from opwatch.pages.figures import timeline_marks
from opwatch.pages.figures.parts import Part, lines, text
from opwatch.pages.links import Links
from opwatch.pages.series_styles import SeriesStyles
from opwatch.services.views.scores import ScoresView
from opwatch.services.views.timeline_model import EpochMark
from opwatch_agent.wire.overview import Score
from opwatch_agent.wire.text import counted, short

# The points of all lines together, and the fewest that one line is thinned to.
_MOST_POINTS, _FEWEST_POINTS = 3000, 120
# The axis spans at least these, so that noise alone does not fill the chart.
_LEAST_SPAN = [0.95 * START, 1.05 * START]


def figure(view: ScoresView, styles: SeriesStyles, links: Links, *, small: bool) -> Part:
    by_device = view.by_device()
    most = max(_FEWEST_POINTS, _MOST_POINTS // max(len(by_device), 1))
    data = [_line(view, items, most, styles, links, small=small) for items in by_device.values()]
    epochs = [
        EpochMark(x=view.places[item.commit][0], device=item.device, difference=item.environment)
        for item in view.items
        if item.environment
    ]
    commits = {x: (sha, at) for sha, (x, at) in view.places.items()}
    marked = timeline_marks.epoch_marks(epochs, styles)
    marked += timeline_marks.tag_marks(view.tags, max(commits, default=0) - min(commits, default=0))
    layout = {
        "xaxis": timeline_marks.axis_of_commits(commits, small=small),
        "yaxis": {"autorangeoptions": {"include": _LEAST_SPAN}, "nticks": 6 if small else 0},
        "shapes": [rule for rule, _ in marked],
        "annotations": [label for _, label in marked],
    }
    return {"data": data, "layout": layout, "linked": True}


def _line(
    view: ScoresView,
    items: Sequence[Score],
    most: int,
    styles: SeriesStyles,
    links: Links,
    *,
    small: bool,
) -> Part:
    xs = np.array([view.places[item.commit][0] for item in items])
    values = np.array([item.score for item in items])
    kept = kept_indices(xs, values, np.zeros(len(items), np.int64), most, ())
    device = items[0].device

    def about(item: Score) -> str:
        at = view.places[item.commit][1]
        where = " · ".join(filter(None, [short(item.commit), phrases.day(at) if at else None]))
        heading = f"<b>{item.score:,.1f}</b> over {counted(item.cases, 'case')}"
        return lines(heading, text(device, 36), text(where, 36), *map(text, item.environment))

    def link(index: int) -> str:
        if index == 0:
            return links.commit(items[0].commit)
        return links.page("compare", base=items[index - 1].commit, head=items[index].commit)

    return {
        "name": text(device),
        "mode": "lines+markers",
        "cliponaxis": False,
        "x": xs[kept].tolist(),
        "y": [float(f"{value:.6g}") for value in values[kept]],
        "hovertext": [about(items[index]) for index in kept],
        "hoverinfo": "text",
        "hoverlabel": {"bordercolor": styles.colour(device)},
        "customdata": list(map(link, kept)),
        "line": {"color": styles.colour(device), "width": 1.25},
        "marker": {
            "color": styles.colour(device),
            "symbol": styles.shape(device),
            "size": 6,
            "maxdisplayed": 6 if small else 16,
        },
    }
