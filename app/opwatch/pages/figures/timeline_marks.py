"""A timeline's commit axis, and its marks for incidents, epochs, tags and a judged commit."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from opwatch.pages import phrases
from opwatch.pages.figures.parts import Part, lines, text
from opwatch.pages.links import Links
from opwatch.pages.series_styles import SeriesStyles
from opwatch.services.views.timeline_model import EpochMark, TagMark, Timeline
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
    commits = {x: (sha, timeline.commits[sha].at) for x, sha in shas.items()}
    return axis_of_commits(commits, small=small)


def axis_of_commits(commits: Mapping[int, tuple[str, datetime | None]], *, small: bool) -> Part:
    """`commits` gives the hash and the time at each x."""
    first, last = min(commits, default=0), max(commits, default=0)
    count = 3 if small else 8
    # Ticks stay clear of the ends, where their labels would be cut off.
    wanted = (first + (last - first) * (index + 0.5) / count for index in range(count))
    ticks = sorted({min(commits, key=lambda x: abs(x - near)) for near in wanted if commits})

    def label(x: int) -> str:
        sha, at = commits[x]
        return lines(text(short(sha), 14), None if small or not at else phrases.day(at))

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
    xs = [trace.points[end].x for trace in timeline.traces for end in (0, -1)]
    tags = [] if small else tag_marks(timeline.tags, max(xs, default=0) - min(xs, default=0))
    for rule, label in epoch_marks(timeline.epochs, styles) + tags:
        shapes.append(rule)
        labels.append(label)
    if (head := x_of(timeline, timeline.head)) is not None:
        shapes.append(_rule(head, "var(--text)", "dash"))
        inside = {"yanchor": "top", "xanchor": "right"}
        labels.append(_label(head, "head", "The commit that is judged") | inside)
    return {"shapes": shapes, "annotations": [] if small else labels}


def epoch_marks(epochs: Sequence[EpochMark], styles: SeriesStyles) -> list[tuple[Part, Part]]:
    """A rule and a label for each of the newest."""
    inside = {"yanchor": "top", "xanchor": "left"}
    return [
        (
            _rule(epoch.x, styles.colour(epoch.device), "dot"),
            _label(epoch.x, "new epoch", lines(*map(text, [epoch.device, *epoch.difference])))
            | inside,
        )
        for epoch in epochs[-_MOST_EPOCH_MARKS:]
    ]


def tag_marks(tags: Sequence[TagMark], width: int) -> list[tuple[Part, Part]]:
    """A rule and a label for each tag. Older ones that are too near it share its mark."""
    spaced: dict[int, list[str]] = {}
    x = None
    for tag in reversed(tags):
        if x is None or x - tag.x > width / _MOST_TAG_MARKS:
            x = tag.x
        spaced.setdefault(x, []).append(tag.name)
    upright = {"y": 0, "textangle": -90, "xanchor": "right"}
    return [
        (
            _rule(x, "var(--muted)", "dashdot"),
            _label(x, text(names[0], 24), lines(*map(text, names[:10]))) | upright,
        )
        for x, names in spaced.items()
    ]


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
