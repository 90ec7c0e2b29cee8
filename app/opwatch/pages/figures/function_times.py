"""The time in each function before and after a commit, as pairs of bars."""

from opwatch.pages.figures.parts import Part, lines, text, value_axis
from opwatch.pages.series_styles import SeriesStyles
from opwatch.services.incidents.explanations import ExplanationStatus
from opwatch_agent.wire.explanation import FunctionTime

_MOST_FUNCTIONS = 8
_LONGEST_LABEL = 26
# Smaller shares of the time would draw no bar.
_LEAST_SHARE = 0.005


def figure(status: ExplanationStatus | None, styles: SeriesStyles) -> Part | None:
    """None if the builds were not sampled."""
    profile = status.explanation.profile if status and status.explanation else None
    if not status or not profile or not profile.functions:
        return None
    colour = styles.colour(status.device)
    least = _LEAST_SHARE * max(profile.before, profile.after)
    times = [time for time in profile.functions if max(time.before, time.after) >= least]
    times = times[:_MOST_FUNCTIONS]
    axis = value_axis([max(time.before, time.after) for time in times], "s", log=False)
    # Two functions may have one label, so the rows are numbered.
    rows = list(range(len(times)))
    data = [
        {
            "type": "bar",
            "orientation": "h",
            "name": side,
            "y": rows,
            "x": [getattr(time, side) / axis.divisor for time in times],
            "marker": {"color": side_colour},
            "hovertext": [lines(text(_name(time), 120), text(time.file), side) for time in times],
            "hoverinfo": "x+text",
        }
        for side, side_colour in (("before", "var(--faint)"), ("after", colour))
    ]
    labels = [lines(text(_name(time), _LONGEST_LABEL), _remark(time)) for time in times]
    layout = {
        "barmode": "group",
        "bargap": 0.35,
        "xaxis": axis.layout | {"nticks": 6, "hoverformat": ".3r"},
        "yaxis": {"tickvals": rows, "ticktext": labels, "autorange": "reversed", "showgrid": False},
    }
    return {"data": data, "layout": layout}


def _name(time: FunctionTime) -> str:
    return time.name or time.file


def _remark(time: FunctionTime) -> str:
    code = {"outside": "outside the build", "unknown": "not compared"}.get(time.code, time.code)
    return f"<i>{code}</i>"
