"""nvbench's CSV, in which all benchmarks share one header."""

from collections import defaultdict
from collections.abc import Iterator

from opwatch.errors import Invalid
from opwatch.importers import csvtext, values
from opwatch.importers.csvtext import Header
from opwatch.importers.formats.nvbench_tables import SUMMARIES, State, count_axes
from opwatch.importers.rows import Collector
from opwatch.importers.source import Source

_FIXED = ("benchmark", "device", "device_name", "skipped")
_POWER = "pow2"
_SUMMARY_UNITS = ("(sec)", "(bytes)", "/sec)", "(%)")

_Row = tuple[int, list[str]]


def header(source: Source) -> Header | None:
    return csvtext.header(source, *_FIXED)


def states(source: Source, head: Header, collector: Collector) -> Iterator[State]:
    name, device, device_name, skipped = fixed = [head.columns.index(key) for key in _FIXED]
    if fixed != sorted(fixed):
        raise Invalid("only their order tells nvbench's columns apart. Import the file as it was.")
    benchmarks: dict[tuple[str, str], list[_Row]] = defaultdict(list)
    for line, cells in csvtext.rows(source, collector, head):
        if fault := csvtext.misfit(cells, head.columns):
            collector.leave_out(line, fault)
        elif cells[skipped].lower() in ("yes", "no"):
            benchmarks[cells[name], cells[device]].append((line, cells))
        elif cells != head.headings:
            collector.leave_out(line, "the row is no state: `Skipped` is neither Yes nor No")
    headings = [column.replace("_", " ") for column in head.columns]
    summaries = [at for at in range(skipped, len(headings)) if headings[at] in SUMMARIES]
    numbers = (cells[at] for rows in benchmarks.values() for _, cells in rows for at in summaries)
    commas = csvtext.has_decimal_commas(numbers, head)

    # Whether a column is an axis. The first benchmark's axes stand before `Skipped`.
    is_axis = dict.fromkeys(range(skipped), True) | dict.fromkeys(fixed, False)
    has_measured = False
    for rows in benchmarks.values():
        used = [at for at in range(len(headings)) if any(cells[at] for _, cells in rows)]
        new = [at for at in used if at not in is_axis]
        own_axes = [at for at in used if is_axis.get(at)]
        added = _added_axes(head, rows, own_axes, new, skipped) if has_measured else []
        is_axis |= {at: at in added for at in new}
        has_measured = True
        axes = [at for at in own_axes + added if not _is_power(head, at)]
        for line, cells in rows:
            with collector.at(line):
                state = State(line, cells[name], cells[device], cells[device_name], {})
                state.axes = {
                    head.headings[at]: _axis(head, cells, at, commas) for at in axes if cells[at]
                }
                if cells[skipped].lower() == "yes":
                    state.fault = {"status": "skipped"}
                for at in summaries:
                    if cells[at]:
                        value = values.number(csvtext.with_point(cells[at], commas), headings[at])
                        in_percent = head.headings[at].endswith("(%)")
                        state.summaries.append((headings[at], value / 100 if in_percent else value))
                yield state


def _axis(head: Header, cells: list[str], at: int, commas: bool) -> str:
    if _is_power(head, at - 1) and cells[at - 1]:
        return cells[at - 1]
    return csvtext.with_point(cells[at], commas) if commas else cells[at]


def _is_power(head: Header, at: int) -> bool:
    """A power of two has two columns, of which this is the one that says 2^10."""
    return head.headings[at].lower().endswith(f"({_POWER})")


def _added_axes(
    head: Header, rows: list[_Row], known: list[int], new: list[int], skipped: int
) -> list[int]:
    """A later benchmark's new columns go at the end: its axes, and then its own summaries."""
    candidates = []
    for at in new:
        heading = head.headings[at].lower()
        if heading.endswith(_SUMMARY_UNITS) or heading in SUMMARIES:
            break
        candidates.append(at)
    # A skipped state has no summaries.
    if bare := next((cells for _, cells in rows if cells[skipped].lower() == "yes"), None):
        return [at for at in candidates if bare[at]]
    powers = [index + 2 for index, at in enumerate(candidates) if _is_power(head, at)]
    table = [[cells[at] for at in known + candidates] for _, cells in rows]
    return candidates[: count_axes(table, len(known) + max(powers, default=0)) - len(known)]
