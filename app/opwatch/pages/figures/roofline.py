"""Kernels under their devices' ceilings of bandwidth and compute."""

import math
from collections.abc import Iterator, Sequence

from opwatch.pages.figures.parts import Part, lines, text, value_axis
from opwatch.pages.series_styles import SeriesStyles
from opwatch.services.views.device_comparison import Kernel, Roofline
from opwatch_agent.wire import report, units

# More names than this would cover each other.
_MOST_NAMED = 12


def figure(rooflines: Sequence[Roofline], styles: SeriesStyles) -> Part | None:
    """None if no result gives its bytes and operations."""
    intensities = [kernel.intensity for roofline in rooflines for kernel in roofline.kernels]
    if not intensities:
        return None
    intensities += [
        roofline.compute / roofline.bandwidth
        for roofline in rooflines
        if roofline.compute and roofline.bandwidth
    ]
    span = min(intensities) / 3, max(intensities) * 3
    data = [part for roofline in rooflines for part in _roof(roofline, span, styles)]
    # A case's marks stand one above the other, so its name goes under the slower device's alone.
    slower = min(rooflines, key=lambda roofline: sum(k.rate for k in roofline.kernels) or math.inf)
    data += [_dots(roofline, styles, named=roofline is slower) for roofline in rooflines]
    rates = value_axis([rate for part in data for rate in part["y"]], "FLOP/s", log=True)
    for part in data:
        part["y"] = [rate / rates.divisor for rate in part["y"]]
    layout = {
        "xaxis": value_axis(span, "", log=True).layout | {"title": {"text": "Operations per byte"}},
        "yaxis": rates.layout,
    }
    return {"data": data, "layout": layout}


def _ceiling(roofline: Roofline, intensity: float) -> float | None:
    if not roofline.bandwidth or not roofline.compute:
        return None
    return min(roofline.compute, roofline.bandwidth * intensity)


def _roof(roofline: Roofline, span: tuple[float, float], styles: SeriesStyles) -> Iterator[Part]:
    if roofline.bandwidth and roofline.compute:
        corners = [span[0], roofline.compute / roofline.bandwidth, span[1]]
        yield {
            "name": "roof",
            "mode": "lines",
            "hoverinfo": "skip",
            "x": corners,
            "y": [_ceiling(roofline, intensity) for intensity in corners],
            "line": {"color": styles.colour(roofline.device), "width": 1.5},
        }


def _dots(roofline: Roofline, styles: SeriesStyles, *, named: bool) -> Part:
    def about(kernel: Kernel) -> str:
        ceiling = _ceiling(roofline, kernel.intensity)
        return lines(
            f"<b>{text(report.case(kernel.series))}</b>",
            text(report.place(kernel.series)),
            f"{units.show(kernel.rate, 'FLOP/s')} at {kernel.intensity:.3g} operations per byte",
            f"{kernel.rate / ceiling:.0%} of the roof" if ceiling else None,
        )

    kernels, device = roofline.kernels, roofline.device
    return {
        "name": text(device),
        "mode": "markers+text" if named and len(kernels) <= _MOST_NAMED else "markers",
        "x": [kernel.intensity for kernel in kernels],
        "y": [kernel.rate for kernel in kernels],
        "text": [text(kernel.series.name, 24) for kernel in kernels],
        "textposition": "bottom right",
        "hovertext": list(map(about, kernels)),
        "hoverinfo": "text",
        "marker": {"color": styles.colour(device), "symbol": styles.shape(device), "size": 9},
    }
