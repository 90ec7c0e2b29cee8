"""A timeline's commit axis, and its marks for incidents, epochs, tags and a judged commit."""

from opwatch.pages import phrases
from opwatch.pages.figures.parts import Part, lines, text
from opwatch.pages.links import Links
from opwatch.pages.series_styles import SeriesStyles
from opwatch.services.views.timeline_model import Timeline
from opwatch_agent.wire.text import short

_MOST_EPOCH_MARKS = 30
# So many upright labels fit side by side on a phone.
_MOST_TAG_MARKS = 20


def x_of(timeline: Timeline, sha: str | None) -> int | None:
    dots = (dot for trace in timeline.traces for dot in trace.points)
    return next((dot.x for dot in dots if dot.commit == sha), None)


def commit_axis(timeline: Timeline, *, small: bool) -> Part:
    # Where a branch and the default branch share an x, the default branch labels it.
    shas = {dot.x: dot.commit for trace in timeline.traces[::-1] for dot in trace.points}
    first, last = min(shas, default=0), max(shas, default=0)
    count = 3 if small else 8
    # Ticks stay clear of the ends, where their labels would be cut off.
    wanted = (first + (last - first) * (index + 0.5) / count for index in range(count))
    ticks = sorted({min(shas, key=lambda x: abs(x - near)) for near in wanted}) if shas else []

    def label(x: int) -> str:
        at = timeline.commits[shas[x]].at
        return lines(text(short(shas[x]), 14), None if small or not at else phrases.day(at))

    margin = max(0.5, (last - first) / 100)
    return {
        "range": [first - margin, last + margin],
        "tickvals": ticks,
        "ticktext": list(map(label, ticks)),
        "tickangle": 0,
        "showgrid": False,
        "showline": True,
        "ticks": "outside",
    }


def marks(timeline: Timeline, styles: SeriesStyles, links: Links, *, small: bool) -> Part:
    shapes, labels = [], []
    for incident in timeline.incidents:
        tone = "var(--better)" if incident.kind == "improvement" else "var(--worse)"
        if incident.x - incident.start > 1:
            shade = {"type": "rect", "x0": incident.start, "fillcolor": tone, "opacity": 0.08}
            shapes.append(_rule(incident.x, tone) | shade)
        shapes.append(_rule(incident.x, tone))
        link = f'<a href="{links.incident(incident.id)}" target="_self">#{incident.id}</a>'
        about = f"{phrases.label(incident.kind)}, {incident.state}"
        labels.append(_label(incident.x, link, about))
    for epoch in timeline.epochs[-_MOST_EPOCH_MARKS:]:
        shapes.append(_rule(epoch.x, styles.colour(epoch.device), "dot"))
        about = lines(text(epoch.device), *map(text, epoch.difference))
        inside = {"yanchor": "top", "xanchor": "left"}
        labels.append(_label(epoch.x, "new epoch", about) | inside)
    for x, names in ({} if small else _spaced_tags(timeline)).items():
        shapes.append(_rule(x, "var(--muted)", "dashdot"))
        upright = {"y": 0, "textangle": -90, "xanchor": "right"}
        labels.append(_label(x, text(names[0], 24), lines(*map(text, names[:10]))) | upright)
    if (head := x_of(timeline, timeline.head)) is not None:
        shapes.append(_rule(head, "var(--text)", "dash"))
        inside = {"yanchor": "top", "xanchor": "right"}
        labels.append(_label(head, "head", "The commit that is judged") | inside)
    return {"shapes": shapes, "annotations": [] if small else labels}


def _spaced_tags(timeline: Timeline) -> dict[int, list[str]]:
    """By x, a tag and then the older ones that are too near it for a mark of their own."""
    xs = [trace.points[end].x for trace in timeline.traces for end in (0, -1)]
    gap = (max(xs, default=0) - min(xs, default=0)) / _MOST_TAG_MARKS
    spaced: dict[int, list[str]] = {}
    x = None
    for tag in reversed(timeline.tags):
        if x is None or x - tag.x > gap:
            x = tag.x
        spaced.setdefault(x, []).append(tag.name)
    return spaced


def _rule(x: int, colour: str, dash: str = "solid") -> Part:
    return {
        "type": "line",
        "layer": "below",
        "x0": x,
        "x1": x,
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "line": {"color": colour, "width": 1, "dash": dash},
        "opacity": 0.6,
    }


def _label(x: int, words: str, about: str) -> Part:
    return {
        "x": x,
        "yref": "paper",
        "y": 1,
        "yanchor": "bottom",
        "showarrow": False,
        "text": words,
        "hovertext": about,
    }
