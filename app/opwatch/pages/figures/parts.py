"""What figures share: safe labels, and axes in units that suit people."""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from opwatch_agent.wire import units
from opwatch_agent.wire.text import clipped, printable

Part = dict[str, Any]

RATIO = "×"
_UNSPACED = (RATIO, "%")
_LONGEST_LABEL = 80
# Which multiples of each power of ten get a tick, by how many powers the axis spans at most.
_LOG_TICKS = ((1.2, (1, 1.5, 2, 3, 5, 7)), (3, (1, 2, 5)), (math.inf, (1,)))


def text(raw: str, longest: int = _LONGEST_LABEL) -> str:
    """Text that Plotly shows as it is."""
    return html.escape(clipped(printable(raw), longest), quote=False).replace("%{", "&#37;{")


def lines(*parts: str | None) -> str:
    return "<br>".join(filter(None, parts))


@dataclass(frozen=True)
class Axis:
    """Values are divided by `divisor` before they are drawn."""

    layout: Part
    divisor: float = 1.0


def value_axis(values: Sequence[float], unit: str, *, log: bool) -> Axis:
    positive = [value for value in values if value > 0]
    if log and positive and max(positive) > 3 * min(positive):
        ticks = _log_ticks(min(positive), max(positive))
        labels = [text(_round_quantity(tick, unit), 20) for tick in ticks]
        return Axis({"type": "log", "tickvals": ticks, "ticktext": labels})
    divisor, shown = units.scale(max(map(abs, values), default=0), unit)
    suffix = text(shown if shown in _UNSPACED else f" {shown}", 16)
    layout = {"type": "log" if log else "linear", "ticksuffix": suffix, "tickformat": ",~r"}
    return Axis(layout, divisor)


def log_axis(values: Sequence[float], unit: str) -> Part:
    """An axis that spans these positive values, whether or not they are all drawn.

    Plotly's own way to include a value, `autorangeoptions`, cuts data off on a log axis.
    """
    low, high = math.log10(min(values)), math.log10(max(values))
    margin = max(high - low, 0.1) / 20
    return value_axis(values, unit, log=True).layout | {"range": [low - margin, high + margin]}


def _log_ticks(low: float, high: float) -> list[float]:
    first, last = math.log10(low), math.log10(high)
    multiples = next(ticks for most, ticks in _LOG_TICKS if last - first <= most)
    powers = range(math.floor(first), math.ceil(last) + 1, 1 + int(last - first) // 10)
    return [multiple * 10.0**power for power in powers for multiple in multiples]


def _round_quantity(value: float, unit: str) -> str:
    divisor, shown = units.scale(value, unit)
    return f"{value / divisor:,g}{'' if shown in _UNSPACED else ' '}{shown}"
