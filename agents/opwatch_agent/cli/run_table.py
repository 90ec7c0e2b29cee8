"""A run as people read it in the terminal."""

import statistics
from collections.abc import Sequence

from rich import box
from rich.table import Table
from rich.text import Text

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


def title(result: Result) -> str:
    params = " ".join(f"{key}={value}" for key, value in result.params.items())
    return f"{result.suite}/{result.name} {params}".strip()


def heading(run: Run) -> Text:
    return plain(f"{run.device.name}: {run.device.model}, {run.results[0].backend}", "bold")


def table(run: Run, roofline: Roofline | None) -> Table:
    shown = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    shown.add_column("case", overflow="fold")
    for column in ("time", "spread", "rate", "of peak", "verified"):
        shown.add_column(column, justify="right", no_wrap=True)
    for result in run.results:
        if result.status == "ok" and result.verified is None:
            value = units.show(*_in_base_unit(result))
            shown.add_row(plain(f"  {result.metric}", "dim"), plain(value, "dim"))
        else:
            figures = _figures(result, roofline) if result.status == "ok" else [""] * 4
            shown.add_row(plain(title(result)), *figures, plain(*_VERDICTS[result.status]))
    return shown


def problems(run: Run) -> list[str]:
    """Why cases are not ok, and what backends warn of."""
    lines = [f"{title(r)}: {r.status}: {r.message}" for r in run.results if r.status != "ok"]
    warnings = dict.fromkeys(result.details.get("warning") for result in run.results)
    return lines + [f"warning: {warning}" for warning in warnings if warning]


def suite_lines(run: Run, classic: bool) -> list[str]:
    """Each suite's summary, or what its original program prints."""
    lines = []
    for suite in map(load_suite, dict.fromkeys(result.suite for result in run.results)):
        if write := suite.classic if classic else suite.summary:
            lines += write([r for r in run.results if r.suite == suite.name], run.device)
    return lines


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
        rate = f"{done / seconds / 1e9:,.1f} {'GOP/s' if result.suite == 'dot4' else 'GFLOP/s'}"
    else:
        rate = f"{moved / seconds / 1e9:,.1f} GB/s" if moved else ""
    rated = roofline and rate and result.suite != "peak"
    share = f"{roofline.share(result, seconds):.0%}" if roofline and rated else ""
    return [units.show(seconds, "s"), _spread(result.samples or []), rate, share]


def _spread(samples: Sequence[float]) -> str:
    """The samples' standard deviation, as a share of their median."""
    if len(samples) < 2 or not (median := statistics.median(samples)):
        return ""
    return f"±{spread.deviation(samples) / abs(median):.1%}"
