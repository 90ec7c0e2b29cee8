"""Each device's and suite's geometric mean between two releases, with its interval."""

from collections.abc import Sequence

from opwatch.pages.figures import bands
from opwatch.pages.figures.parts import Part, lines, text
from opwatch.pages.series_styles import SeriesStyles
from opwatch.services.overview import release_notes
from opwatch_agent.wire.overview import DeviceReport, Mean
from opwatch_agent.wire.text import counted

# The axis spans at least these percentages, so that noise alone does not look like a change.
_LEAST_SPAN = [-5, 5]


def figure(devices: Sequence[DeviceReport], styles: SeriesStyles) -> Part | None:
    compared = [device for device in devices if device.slowdown]
    data = []
    for band, device in enumerate(compared):
        colour, shape = styles.colour(device.device), styles.shape(device.device)
        suites = device.suites if len(device.suites) > 1 else []
        data += [
            {
                "name": "suites",
                "mode": "markers",
                "x": [_percent(suite.slowdown or 1) for suite in suites],
                "y": [band + 0.27] * len(suites),
                "hovertext": [_about(suite.suite, suite) for suite in suites],
                "hoverinfo": "text",
                "marker": {"color": colour, "symbol": f"{shape}-open", "size": 6},
            },
            {
                "name": "interval",
                "mode": "lines",
                "x": list(map(_percent, device.interval or ())),
                "y": [band, band],
                "hoverinfo": "skip",
                "line": {"color": colour, "width": 2},
            },
            {
                "name": text(device.device),
                "mode": "markers",
                "x": [_percent(device.slowdown or 1)],
                "y": [band],
                "hovertext": [_about(device.device, device)],
                "hoverinfo": "text",
                "marker": {"color": colour, "symbol": shape, "size": 10},
            },
        ]
    xaxis = {
        "ticksuffix": "%",
        "title": {"text": "← faster · slower →"},
        "autorangeoptions": {"include": _LEAST_SPAN},
    }
    layout = bands.layout([[device.device] for device in compared], xaxis, reference=0)
    return {"data": data, "layout": layout} if compared else None


def _percent(slowdown: float) -> float:
    """As the words have it: 25% slower is as far to the right as 25% faster is to the left."""
    return 100 * (slowdown - 1 if slowdown > 1 else 1 - 1 / slowdown)


def _about(name: str, mean: Mean) -> str:
    return lines(
        f"<b>{release_notes.outcome(mean)}</b>",
        text(name),
        release_notes.interval(mean),
        counted(mean.cases, "case"),
    )
