"""Each device's series, by the smallest slowdown that the gate would catch in them."""

from collections import defaultdict
from collections.abc import Sequence

from opwatch.pages import phrases
from opwatch.pages.figures import bands
from opwatch.pages.figures.parts import Part, lines, log_axis, text
from opwatch.pages.links import Links
from opwatch.pages.series_styles import SeriesStyles
from opwatch.services.overview.noise import QUIET, DeviceNoise
from opwatch_agent.wire import report
from opwatch_agent.wire.overview import Noise

# A series that never varies would stretch a log axis without end, so it is drawn here.
_SMALLEST_PERCENT = 0.1


def figure(
    items: Sequence[Noise], devices: Sequence[DeviceNoise], styles: SeriesStyles, links: Links
) -> Part:
    def x(share: float) -> float:
        return max(100 * share, _SMALLEST_PERCENT)

    def dot(item: Noise) -> bands.Dot:
        series = item.series
        about = lines(
            f"<b>{phrases.percent(item.detectable)}</b>, in {phrases.percent(item.noise)} noise",
            text(report.case(series)),
            text(report.place(series)),
        )
        return bands.Dot(x(item.detectable), about, links.case(series.case, series=series.id))

    by_device = defaultdict(list)
    for item in items:
        by_device[item.series.device].append(item)
    data = []
    for band, device in enumerate(devices):
        own = by_device[device.device]
        drawn = [dot(own[index]) for index in bands.sample(len(own), len(devices))]
        about = f"{phrases.percent(device.detectable)}, the median"
        data += [
            bands.dots(band, device.device, drawn, styles),
            bands.middle(band, x(device.detectable), about),
        ]
    values = [x(QUIET), *(value for trace in data for value in trace["x"])]
    xaxis = log_axis(values, "%")
    layout = bands.layout([[device.device] for device in devices], xaxis, reference=x(QUIET))
    return {"data": data, "layout": layout, "linked": True}
