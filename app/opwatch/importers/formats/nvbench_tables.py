"""What nvbench's CSV and Markdown share: columns that do not say whether they are axes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opwatch.importers import values
from opwatch_agent.wire import Scalar

_FLOAT = re.compile(r"-?\d++(?:\.\d++(?:e[-+]?\d++)?|e[-+]\d++)")
_RATES = {"elem/s": "nv/cold/bw/item_rate", "globalmem bw": "nv/cold/bw/global/bytes_per_second"}
_BATCH = "batch gpu"
TIMES = ("cpu time", "gpu time", _BATCH)
SUMMARIES = (*TIMES, *_RATES, "samples", "noise", "batch", "bwutil", "bwpeak")


@dataclass
class State:
    line: int
    name: str
    device: str
    device_name: str
    axes: dict[str, str]
    summaries: list[tuple[str, float]] = field(default_factory=list)
    """The columns of `SUMMARIES` in their order, in seconds and as fractions."""
    fault: dict[str, Any] = field(default_factory=dict)


def axis_value(text: str) -> Scalar:
    """As in the JSON, where a power of two is a plain number."""
    text = text.rpartition(" = ")[2] if text.startswith("2^") else text
    if power := re.fullmatch(r"2\^(\d\d?)", text):
        text = str(2 ** int(power[1]))
    return values.scalar(f"{float(text):.15g}" if _FLOAT.fullmatch(text) else text)


def count_axes(rows: Sequence[Sequence[str]], known: int = 0) -> int:
    """How many leading columns are axes, of which the first `known` surely are.

    A benchmark's own summaries follow its axes. Such a column varies, but tells no rows apart.
    """
    width = len(rows[0]) if rows else 0
    groups: list[int] = [0] * len(rows)
    for index in range(width):
        numbers: dict[tuple[int, str], int] = {}
        finer = [
            numbers.setdefault((group, row[index]), len(numbers))
            for group, row in zip(groups, rows, strict=True)
        ]
        follows_from_others = len(numbers) == len(set(groups)) == len(rows)
        if index >= known and follows_from_others and len({row[index] for row in rows}) > 1:
            return index
        groups = finer
    return width


def tagged(summaries: Sequence[tuple[str, float]]) -> Mapping[str, Scalar]:
    """By the JSON's tags. A noise belongs to the time before it."""
    headings = [heading for heading, _ in summaries]
    mode = "cold" if "gpu time" in headings else "cpu_only" if "cpu time" in headings else "batch"
    tags: dict[str, Scalar] = {}
    time = ""
    for heading, value in summaries:
        if heading in TIMES:
            time = "nv/batch/time/gpu" if heading == _BATCH else f"nv/{mode}/time/{heading[:3]}"
            tags[f"{time}/mean"] = value
        elif heading == "noise":
            tags.setdefault(f"{time}/stdev/relative", value)
        elif heading in ("samples", "batch"):
            tags.setdefault(f"nv/{mode}/sample_size", value)
        elif heading in _RATES:
            tags[_RATES[heading]] = value
    return tags
