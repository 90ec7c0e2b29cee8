"""`opwatch ab --explain`: what differs between the two builds, and where the time went."""

from collections.abc import Sequence
from pathlib import Path

from opwatch.analysis.means import mean_slowdown
from opwatch.cli.ab.workloads import Command, OwnBenchmarks
from opwatch_agent.explain import document, outputs, sampling
from opwatch_agent.explain.added_time import Sampled
from opwatch_agent.explain.tools import ToolError
from opwatch_agent.terminal import say
from opwatch_agent.wire.explanation import Explanation
from opwatch_agent.wire.report import Estimate

_DETAIL = document.Detail(with_code=1, code_lines=60)


def explain(
    trees: tuple[Path, Path],
    inner: Path,
    workload: Command | OwnBenchmarks,
    rows: Sequence[Estimate],
    timeout: float,
) -> Explanation:
    """The bench is sampled only if a speed changed: for the worst loss, or else the best gain."""
    say("Comparing the two builds")
    old, new = map(outputs.built_files, trees)
    warnings = [] if old or new else ["Neither build made machine code. Is --build missing?"]
    changed = [
        (slowdown, row.series)
        for row in rows
        if row.verdict in ("regression", "improvement")
        and (slowdown := mean_slowdown([(row.series, row.ratio)]).slowdown)
    ]
    sampled = None
    if changed:
        slowdown, series = max(
            changed, key=lambda change: (change[0] > 1, max(change[0], 1 / change[0]))
        )
        try:
            before, after = (workload.sample(tree, inner, timeout, series) for tree in trees)
            sampled = Sampled(
                before, after, slowdown, harnessed=isinstance(workload, OwnBenchmarks)
            )
        except ToolError as error:
            warnings.append(sampling.not_sampled(error))
    return document.explain(old, new, _DETAIL, sampled, tuple(warnings))
