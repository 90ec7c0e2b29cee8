"""A run as people read it in the terminal."""

import statistics
from collections.abc import Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from opwatch_agent.bench import cases
from opwatch_agent.suites import load_suite
from opwatch_agent.suites.peak import Roofline
from opwatch_agent.terminal import plain
from opwatch_agent.wire import Result, Run, spread, units

_VERDICTS = {
    "ok": ("yes", "green"),
    "wrong": ("WRONG", "bold red"),
    "failed": ("FAILED", "bold red"),
    "skipped": ("skipped", "yellow"),
}
_UNCHECKED = ("no", "yellow")


def title(result: Result) -> str:
    return cases.title(result.suite, result.name, result.params)


def heading(run: Run) -> Text:
    return plain(f"{run.device.name}: {run.device.model}, {run.results[0].backend}", "bold")


def table(run: Run, roofline: Roofline | None) -> Table:
    has_rivals = any("rival_of" in result.details for result in run.results)
    columns = ["time", "spread", "rate", "of peak", *["speed-up"] * has_rivals]
    shown = _empty_table(*columns, "verified")
    own = run.results[0]
    for result in run.results:
        if result.status == "ok" and result.verified is None:
            value = units.show(*_in_base_unit(result))
            shown.add_row(plain(f"  {result.metric}", "dim"), plain(value, "dim"))
            continue
        own = own if "rival_of" in result.details else result
        if own is not result:
            label = f"  against {result.backend}"
        else:
            label = (
                title(result) if result.backend == run.results[0].backend else _full_title(result)
            )
        figures = [""] * len(columns)
        if result.status == "ok":
            figures = [*_figures(result, roofline), _speed_up(own, result)][: len(columns)]
        verdict = (
            _VERDICTS[result.status] if result.status != "ok" or result.verified else _UNCHECKED
        )
        shown.add_row(plain(label), *figures, plain(*verdict))
    return shown


def is_rated(result: Result) -> bool:
    return result.status == "ok" and bool(result.bytes or result.operations)


def shares(run: Run, roofline: Roofline) -> Table:
    """The column "of peak", for a table that was shown before the peak was known."""
    shown = _empty_table("of peak")
    for result in filter(is_rated, run.results):
        shown.add_row(plain(_full_title(result)), _figures(result, roofline)[-1])
    return shown


def problems(results: Sequence[Result]) -> list[str]:
    """Why cases are not ok, with each reason once, and what backends warn of."""
    by_reason: dict[str, list[str]] = {}
    for result in results:
        if result.status != "ok":
            name = _full_title(result) if "rival_of" in result.details else title(result)
            by_reason.setdefault(f"{result.status}: {result.message}", []).append(name)
    lines = [f"{_some_of(names)}: {reason}" for reason, names in by_reason.items()]
    if unchecked := [title(r) for r in results if r.status == "ok" and r.verified is False]:
        lines.append(f"{_some_of(unchecked)}: not verified, because Work has no `expect`")
    warnings = dict.fromkeys(result.details.get("warning") for result in results)
    return lines + [f"warning: {warning}" for warning in warnings if warning]


def suite_lines(run: Run, classic: bool) -> list[str]:
    """Each suite's summary, or what its original program prints."""
    lines = []
    for suite in map(load_suite, dict.fromkeys(result.suite for result in run.results)):
        if write := suite.classic if classic else suite.summary:
            lines += write([r for r in run.results if r.suite == suite.name], run.device)
    return lines


def _empty_table(*columns: str) -> Table:
    shown = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    shown.add_column("case", overflow="fold")
    for column in columns:
        shown.add_column(column, justify="right", no_wrap=True)
    return shown


def _full_title(result: Result) -> str:
    return f"{title(result)} ({result.backend})"


def _some_of(names: Sequence[str]) -> str:
    first, *others = dict.fromkeys(names)
    return f"{first} and {len(others):,} more" if others else first


def _speed_up(own: Result, rival: Result) -> str:
    """How many times as fast as its rival the user's kernel is. A wrong one has no such figure."""
    if own is rival or own.status != "ok" or not (own.value and rival.value):
        return ""
    return f"{rival.value / own.value:,.2f}×"


def _in_base_unit(result: Result) -> tuple[float, str]:
    unit = units.parse(result.unit or "")
    return unit.to_base(result.value or 0), unit.base


def _figures(result: Result, roofline: Roofline | None) -> list[str]:
    value, unit = _in_base_unit(result)
    moved, done = result.bytes or 0, result.operations or 0
    seconds = {"B/s": moved / value, "FLOP/s": done / value}.get(unit, value)
    # The rate that is shown is the one that limits the case.
    balance = roofline.compute / roofline.bandwidth if roofline else 8
    if done > balance * moved:
        rate = _rate(done / seconds, "GOP/s" if result.suite == "dot4" else "GFLOP/s")
    else:
        rate = _rate(moved / seconds, "GB/s") if moved else ""
    rated = roofline and rate and result.suite != "peak"
    share = f"{roofline.share(result, seconds):.0%}" if roofline and rated else ""
    return [units.show(seconds, "s"), _spread(result.samples or []), rate, share]


def _rate(per_second: float, unit: str) -> str:
    """Always in billions, so that rows compare at a glance, and with at least two figures."""
    billions = per_second / 1e9
    return f"{billions:,.1f} {unit}" if billions >= 1 else f"{billions:#.2g} {unit}"


def _spread(samples: Sequence[float]) -> str:
    """The samples' standard deviation, as a share of their median."""
    if len(samples) < 2 or not (median := statistics.median(samples)):
        return ""
    return f"±{spread.deviation(samples) / abs(median):.1%}"
