"""Nsight Compute's CSV: the page `details` has a row for each metric, and `raw` a column."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import median

from opwatch.errors import Invalid
from opwatch.importers import csvtext, values
from opwatch.importers.csvtext import Header
from opwatch.importers.rows import Collector, Draft
from opwatch.importers.source import Format, Source
from opwatch_agent.wire import Scalar

_MARKS = ("kernel_name", "process_id")
# What remains of the page `details` when someone has deleted the columns that say little.
_DETAILS_MARKS = ("id", "kernel_name", "metric_name", "metric_unit", "metric_value")
_OF_PEAK = "avg.pct_of_peak_sustained"
# Each figure's names: on the page `details`, there before 2021, and as a metric.
_FIGURES = {
    "duration": ("duration", "gpu__time_duration.sum", "gpu__time_duration.avg"),
    "grid": ("grid size", "launch__grid_size"),
    "block": ("block size", "launch__block_size"),
    "registers": ("registers per thread", "launch__registers_per_thread"),
    "occupancy_percent": ("achieved occupancy", f"sm__warps_active.{_OF_PEAK}_active"),
    "theoretical_occupancy_percent": (
        "theoretical occupancy",
        "sm__maximum_warps_per_active_cycle_pct",
    ),
    "compute_throughput_percent": (
        *("compute (sm) throughput", "compute (sm) [%]", "sm [%]"),
        f"sm__throughput.{_OF_PEAK}_elapsed",
    ),
    "memory_throughput_percent": (
        *("memory throughput", "memory [%]"),
        f"gpu__compute_memory_throughput.{_OF_PEAK}_elapsed",
    ),
    "dram_throughput_percent": (
        *("dram throughput", "sol dram", "sol fb"),
        *(f"{unit}throughput.{_OF_PEAK}_elapsed" for unit in ("gpu__dram_", "dram__")),
    ),
}
_FIGURE_OF = {name: figure for figure, names in _FIGURES.items() for name in names}
_CARD = "device__attribute_display_name"
# ncu groups digits as the locale does, so only another count of digits proves a decimal comma.
_DECIMAL_COMMA = re.compile(r"[\d. ']++,(?:\d\d?|\d{4,}+)")
_WHOLE_NANOSECONDS = re.compile(r"\d{1,3}(?:[.,]\d{3})++")


@dataclass
class _Launch:
    line: int
    columns: dict[str, str]
    figures: dict[str, tuple[str, str]] = field(default_factory=dict)
    """Each one's value and unit, as text."""

    def note(self, metric: str, value: str, unit: str) -> None:
        if metric == _CARD:
            self.columns[_CARD] = value
        figure = _FIGURE_OF.get(metric.lower())
        # "Memory Throughput" stands twice: as a share of the peak, and in bytes a second.
        if figure and value and (unit == "%" or not figure.endswith("percent")):
            self.figures.setdefault(figure, (value, unit))


def _launches(source: Source, head: Header, collector: Collector) -> Iterator[_Launch]:
    is_raw = "metric_name" not in head.columns
    value_column = "metric_value" if "metric_value" in head.columns else "average"
    least = head.columns.index(value_column) + 1 if value_column in head.columns else 0
    launch: _Launch | None = None
    identity, raw_units = None, {}
    for line, cells in csvtext.rows(source, collector, head, log_prefix="=="):
        row = dict(zip(head.columns, cells, strict=False))
        if row.get("kernel_name", "").lower() == "kernel name":
            identity = None
        elif fault := csvtext.misfit(cells, head.columns, least):
            # The program's own output may stand among the rows.
            if cells[0].isdecimal():
                collector.leave_out(line, fault)
        elif not row["kernel_name"]:
            raw_units = row
        else:
            own = [row.get(key) for key in ("id", *_MARKS, "grid_size", "block_size", "device")]
            if not launch or is_raw or own != identity:
                if launch:
                    yield launch
                launch, identity = _Launch(line, row), own
            if is_raw:
                for metric in _FIGURE_OF:
                    launch.note(metric, row.get(metric, ""), raw_units.get(metric, ""))
            else:
                unit = row.get("metric_unit", "")
                launch.note(row.get("metric_name", ""), row.get(value_column, ""), unit)
    if launch:
        yield launch


def _header(source: Source) -> Header | None:
    return csvtext.header(source, *_MARKS) or csvtext.header(source, *_DETAILS_MARKS)


def _read(source: Source, collector: Collector) -> None:
    head = _header(source)
    launches = list(_launches(source, head, collector)) if head else []
    if launches and not any("duration" in launch.figures for launch in launches):
        raise Invalid(
            "Nsight Compute's CSV has no duration. Add `--section SpeedOfLight`, or the metric "
            "gpu__time_duration.sum."
        )
    stated = (text for launch in launches for text, _ in launch.figures.values())
    commas = any(map(_DECIMAL_COMMA.fullmatch, stated))
    cases: dict[tuple[str, str, float, float], list[tuple[_Launch, dict[str, float]]]] = {}
    for launch in launches:
        with collector.at(launch.line):
            figures = _numbers(launch, commas)
            where = launch.columns["kernel_name"], _slot(launch)
            key = (*where, figures.pop("grid", 0), figures.pop("block", 0))
            cases.setdefault(key, []).append((launch, figures))
    configurations = Counter(key[:2] for key in cases)
    for (kernel, slot, grid, block), repeats in cases.items():
        launch = repeats[0][0]
        sizes = {"grid": grid, "block": block}
        shape = {key: values.scalar(f"{size:.0f}") for key, size in sizes.items() if size}
        measured = defaultdict(list)
        for _, figures in repeats:
            for figure, number in figures.items():
                measured[figure].append(number)
        samples = measured.pop("duration")
        details: dict[str, Scalar] = {key: median(numbers) for key, numbers in measured.items()}
        with collector.at(launch.line):
            collector.add(
                _run(launch),
                f"CUDA{slot}" if slot.isdecimal() else slot,
                suite="ncu",
                name=kernel,
                backend="cuda",
                # A commit that changes a kernel's one launch must stay in that kernel's history.
                params=shape if configurations[kernel, slot] > 1 else {},
                unit="s",
                details=details | shape,
                **values.repeats(samples),
            )


def _numbers(launch: _Launch, commas: bool) -> dict[str, float]:
    if "duration" not in launch.figures:
        raise ValueError("the launch has no duration")
    text, unit = launch.figures["duration"]
    if unit in ("ns", "nsecond") and _WHOLE_NANOSECONDS.fullmatch(text):
        text = re.sub("[.,]", "", text)
    # Older versions write nsecond, usecond and msecond.
    numbers = {
        "duration": values.seconds(_plain(text, commas), unit.lower().replace("second", "s"))
    }
    for figure, (text, _) in launch.figures.items():
        with suppress(ValueError):
            numbers.setdefault(figure, values.number(_plain(text, commas)))
    for figure in ("grid", "block"):
        if sides := re.findall(r"\d{1,10}", launch.columns.get(f"{figure}_size", ""))[:3]:
            numbers[figure] = math.prod(map(int, sides))
    return numbers


def _plain(text: str, commas: bool) -> str:
    digits = re.sub(r"[.'\s]" if commas else r"[,'\s]", "", text)
    return digits.replace(",", ".")


def _slot(launch: _Launch) -> str:
    return str(values.scalar(launch.columns.get("device", "")))


def _run(launch: _Launch) -> Draft:
    device = _slot(launch)
    name = launch.columns.get(_CARD) or ("" if device.isdecimal() else device)
    capability = re.fullmatch(r"(\d++)(?:[.,](\d))?", launch.columns.get("cc", ""))
    arch = capability and f"sm_{capability[1]}{capability[2] or 0}"
    return Draft(device=values.device(name, kind="gpu", vendor="nvidia", arch=arch))


FORMAT = Format("ncu", lambda source: bool(_header(source)), _read)
