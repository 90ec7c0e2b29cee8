"""Building both sides, and measuring them in turn until there is a verdict."""

import hashlib
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import computed_field

from opwatch import importers
from opwatch.analysis.means import device_means
from opwatch.analysis.verdicts import paired
from opwatch.cli.ab import explaining, scores, trees
from opwatch.cli.ab.workloads import Command, OwnBenchmarks, WorkloadError
from opwatch_agent import git
from opwatch_agent.errors import AgentError
from opwatch_agent.home import agent_home
from opwatch_agent.host.lock import host_lock
from opwatch_agent.host.shell import run_shell
from opwatch_agent.terminal import say, warn
from opwatch_agent.wire import Result, doubt, summary
from opwatch_agent.wire.answers import Answer, DeviceMean, GateVerdict
from opwatch_agent.wire.explanation import Explanation
from opwatch_agent.wire.report import Estimate, Report, mean_notes
from opwatch_agent.wire.text import short

_WARM_UP = 0
_ONLY_TRACKED = (
    "It runs in a copy without ignored files: use --build, and absolute paths for data and "
    "for scripts that the base lacks."
)


@dataclass(frozen=True)
class Settings:
    build: str | None
    workload: Command | OwnBenchmarks
    most_rounds: int
    smallest: float
    timeout: float
    explain: bool = False


class Outcome(Answer):
    verdict: GateVerdict
    reason: str
    merge_base: str
    rounds: int
    rows: list[Estimate]
    explanation: Explanation | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def doubtful(self) -> int:
        return sum(row.doubtful for row in self.rows)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def lost(self) -> int:
        return sum(row.lost for row in self.rows)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def devices(self) -> list[DeviceMean]:
        return device_means(self.rows)

    def report(self) -> Report:
        notes = mean_notes(self.devices)
        if self.rounds:
            notes.append(f"A ratio is head over base, in {self.rounds:,} interleaved rounds.")
        if any(row.interval for row in self.rows):
            notes.append(f"All the intervals hold together with {1 - paired.RISK:.0%} confidence.")
        title = f"the working tree against {short(self.merge_base)}"
        return Report(title, self.rows, self.verdict, self.reason, notes)


@dataclass
class _Side:
    name: str
    tree: Path
    results: scores.SideResults = field(default_factory=scores.SideResults)


class _BrokenError(AgentError):
    """A side's build or command did not work."""

    def __init__(self, side: _Side, step: str, problem: str, log: str) -> None:
        super().__init__(f"in {side.name}, the {step} {problem}", log.strip())
        self.side = side
        self.step = step


def run(folder: Path, against: str | None, settings: Settings) -> Outcome:
    repo = trees.find_checkout(folder)
    sha = _merge_base(repo, against)
    home = agent_home() / "ab" / f"{repo.name}-{hashlib.sha256(bytes(repo)).hexdigest()[:8]}"
    # The names are equally long, because the length of a path can move a program's speed.
    base, head = _Side("the merge base", home / "base"), _Side("the working tree", home / "head")
    # Commands run where the user stands, as they would in the checkout.
    inner = folder.resolve().relative_to(repo.resolve())
    with host_lock(lambda: say("Waiting for another build or measurement on this host")):
        for side in (base, head):
            _discard_if_stale(side.tree, settings)
        trees.copy_commit(repo, sha, base.tree)
        trees.copy_working_tree(repo, head.tree)
        try:
            # The base is tried in full first, so a mistaken command is never blamed on the edits.
            _build(base, inner, settings)
            _measure(base, inner, settings, _WARM_UP)
            _build(head, inner, settings)
            _measure(head, inner, settings, _WARM_UP)
            if isinstance(settings.workload, OwnBenchmarks):
                _require_a_working_case(base, head)
            outcome = _interleave(base, head, inner, settings, sha)
        except _BrokenError as error:
            if error.side is base:
                raise AgentError(str(error), _ONLY_TRACKED) from None
            say(str(error))
            return _broken(error, sha)
        if not settings.explain:
            return outcome
        explanation = explaining.explain(
            (base.tree, head.tree), inner, settings.workload, outcome.rows, settings.timeout
        )
        return outcome.model_copy(update={"explanation": explanation})


def _merge_base(repo: Path, against: str | None) -> str:
    if not git.resolve(repo, "HEAD"):
        raise AgentError(f"the checkout {repo} has no commit yet", "Commit the base first.")
    if not (against := against or git.default_branch(repo)):
        raise AgentError("the checkout has no main or master", "Name the base before the `--`.")
    if not git.resolve(repo, against):
        raise AgentError(f"the checkout has no branch or commit {against!r}")
    if not (sha := git.merge_base(repo, against, "HEAD")):
        raise AgentError(
            f"{against} and HEAD have no commit in common",
            "If the clone is shallow, run `git fetch --unshallow`.",
        )
    say(f"The merge base with {against} is {short(sha)}: {git.commit(repo, sha).subject}")
    return sha


def _discard_if_stale(tree: Path, settings: Settings) -> None:
    """What another build command, or one that was cut short, left behind is not to be trusted."""
    stamp = tree.with_suffix(".built")
    if tree.exists() and not (stamp.exists() and stamp.read_text() == ascii(settings.build)):
        shutil.rmtree(tree)


def _build(side: _Side, inner: Path, settings: Settings) -> None:
    stamp = side.tree.with_suffix(".built")
    (side.tree / inner).mkdir(parents=True, exist_ok=True)
    if not settings.build:
        stamp.write_text(ascii(settings.build))
        return
    say(f"Building {side.name} in {side.tree}")
    stamp.unlink(missing_ok=True)
    ended = run_shell(settings.build, side.tree / inner, timeout=settings.timeout, env={})
    if not ended.timed_out:
        stamp.write_text(ascii(settings.build))
    if ended.problem:
        raise _BrokenError(side, "build", ended.problem, ended.log)


def _measure(side: _Side, inner: Path, settings: Settings, round_number: int) -> None:
    workload = settings.workload
    try:
        reading = workload.run(side.tree, inner, settings.timeout)
    except WorkloadError as error:
        raise _BrokenError(side, workload.name, error.message, error.hint) from None
    side.results.add(round_number, reading.runs)
    if round_number == _WARM_UP:
        side.results.values.clear()
        for warning in dict.fromkeys(reading.warnings):
            warn(f"{side.name}: {warning}")


def _require_a_working_case(*sides: _Side) -> None:
    if not any(side.results.series for side in sides):
        raise AgentError("neither side has a case that was selected and not skipped")
    if all(side.results.has_only_failures() for side in sides):
        raise AgentError(
            "every case fails on both sides",
            "They run in copies without ignored files: use --build for what must be compiled.",
        )


def _interleave(base: _Side, head: _Side, inner: Path, settings: Settings, sha: str) -> Outcome:
    count = len(scores.all_series(base.results, head.results))
    plan = paired.plan(count, settings.most_rounds)
    risk = plan.risk if plan.checkpoints else None
    for number in range(1, settings.most_rounds + 1):
        say(f"Round {number} of at most {settings.most_rounds}")
        # Each side goes first in turn, so that neither always meets the warmer device.
        for side in (base, head) if number % 2 else (head, base):
            _measure(side, inner, settings, number)
        if number in plan.checkpoints or number == settings.most_rounds:
            rows = scores.judge(base.results, head.results, settings.smallest, risk)
            if not any(map(_needs_more_rounds, rows)):
                break
    verdict, reason = _conclude(rows, plan, count)
    return Outcome(verdict=verdict, reason=reason, merge_base=sha, rounds=number, rows=rows)


def _needs_more_rounds(row: Estimate) -> bool:
    return row.verdict == "inconclusive" and not (row.series.control or row.implausible)


def _conclude(rows: list[Estimate], plan: paired.Plan, count: int) -> tuple[GateVerdict, str]:
    rows = sorted(rows, key=doubt.urgency)
    if any(row.fails_gate for row in rows):
        return "fail", summary.sentence(rows)
    if not any(row.base is not None and row.head is not None for row in rows):
        return "no_baseline", summary.sentence(rows, "The two sides have no series in common")
    if not plan.checkpoints:
        lead = f"A verdict needs at least {paired.fewest_rounds(count)} rounds"
        return "pending", summary.sentence(rows, lead)
    is_unsure = any(map(_needs_more_rounds, rows))
    return "pass", summary.sentence(rows) + (" More --rounds may settle it." if is_unsure else "")


def _broken(error: _BrokenError, sha: str) -> Outcome:
    """What worked in the base and breaks in the working tree fails, as it would in the gate."""
    failure = Result(name=error.step, status="failed", message=error.message)
    head = scores.SideResults()
    head.add(_WARM_UP, [importers.Draft(results=[failure])])
    rows = scores.judge(scores.SideResults(), head, 0, None)
    reason = f"The {error.step} works in the merge base, and not in the working tree."
    return Outcome(verdict="fail", reason=reason, merge_base=sha, rounds=0, rows=rows)
