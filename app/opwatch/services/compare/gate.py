"""The one answer that CI needs: may this commit merge?"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from opwatch.services import history
from opwatch.services.access import projects
from opwatch.services.compare import clues, comparisons
from opwatch.services.compare.assembling import DeviceComparison
from opwatch.services.compare.head_judge import Fork
from opwatch.services.compare.rows import DeviceRows, Rows
from opwatch.services.history import commits
from opwatch.services.policy import rules
from opwatch.store import acceptances, devices
from opwatch.store.database import Db
from opwatch.store.devices import StoredDevice
from opwatch.store.projects import Project
from opwatch_agent.wire import Commit, summary, wording
from opwatch_agent.wire.answers import Gate, GateDevice, GateVerdict
from opwatch_agent.wire.fields import Document, Key, Revision, Text

# Each outranks those after it.
_RANKING: tuple[GateVerdict, ...] = ("fail", "pending", "no_baseline", "pass")
_MOST_HINTS = 3
_ABSENT = DeviceComparison(has_head=False, base=None, rows=DeviceRows([], []), awaited=[])


class Acceptance(Document):
    """An intended slowdown, which the gate lets through for one commit."""

    commit: Revision
    series: Key = "*"
    """A pattern of the series that may be slower."""
    note: Text | None = None


class Decision(NamedTuple):
    # With only the worst of the rows that fail, are doubtful or lost, or improved.
    gate: Gate
    rows: Rows


def decide(
    db: Db, project: Project, head: str, base: str | None, require: Sequence[str]
) -> Decision:
    head_id = history.find_commit(db, project, head, "head")
    known = devices.of_project(db, project.id)
    named = {name: devices.find(db, project.id, name) for name in require}
    hint = _hints(named, known.values())
    named = {name: device for name, device in named.items() if not device or device.is_active}
    if head_id is None:
        waiting = [_device(name, _ABSENT, None, required=True) for name in named]
        rows = Rows(db, project, None, {})
        return Decision(_gate(project, head, None, waiting, rows, hint), rows)

    required = {device.id for device in named.values() if device}
    fork = comparisons.fork_of(db, project, base, head_id)
    compared = comparisons.of(db, project, fork, head_id, also=required, wait=True)
    hold = rules.of(project).policy.gate.doubt == "hold"
    verdicts = [
        _device(
            known[key].name,
            comparison,
            fork,
            required=key in required,
            hold=hold and known[key].is_active,
        )
        for key, comparison in compared.devices.items()
    ]
    verdicts += [_device(name, _ABSENT, fork, required=True) for name in named if not named[name]]
    gate = _gate(project, fork.line.graph[head_id].sha, fork.sha, verdicts, compared.rows, hint)
    gate = clues.with_clues(db, project, gate, compared.rows.failures)
    return Decision(gate.model_copy(update={"rows": compared.rows.notable(db)}), compared.rows)


def accept(db: Db, name: str, acceptance: Acceptance, actor: str) -> None:
    project = projects.revise(db, name)
    commit_id = commits.record_for_run(db, project, Commit(sha=acceptance.commit))
    acceptances.add(db, commit_id, acceptance.series, acceptance.note, actor, datetime.now(UTC))


def _hints(named: Mapping[str, StoredDevice | None], known: Iterable[StoredDevice]) -> str:
    """A misspelt device would be awaited for ever, but a new one may yet report."""
    known_names = [device.name for device in known]
    unawaitable = [name for name, device in named.items() if not (device and device.is_active)]
    return "".join(
        f" {name} is retired, so it is not waited for."
        if named[name]
        else f" No device is called {name!r} yet{projects.did_you_mean(name, known_names)}."
        for name in unawaitable[:_MOST_HINTS]
    )


def _device(
    name: str,
    comparison: DeviceComparison,
    fork: Fork | None,
    *,
    required: bool,
    hold: bool = False,
) -> GateDevice:
    """With `hold`, a doubtful row keeps the device pending."""
    judged = [row for row in comparison.rows.listed if row.verdict != "missing"]
    tested = [row for row in judged if not row.series.control] or judged
    is_held = hold and any(row.doubtful for row in judged)
    verdict: GateVerdict = "pass"
    if comparison.rows.fails_gate:
        verdict = "fail"
    elif is_held or not comparison.has_head or (required and comparison.awaited):
        verdict = "pending"
    elif not comparison.rows.unlisted_ids and all(row.base is None for row in tested):
        verdict = "no_baseline"
    base = distance = None
    if fork and comparison.base is not None:
        base = fork.line.sha(comparison.base)
        distance = fork.line.distance(comparison.base, fork.position)
    return GateDevice(
        device=name,
        verdict=verdict,
        required=required,
        base=base,
        distance=distance,
        awaited=comparison.awaited,
        held=is_held and verdict == "pending",
        **comparison.rows.mean._asdict(),
    )


def _gate(
    project: Project,
    head: str,
    merge_base: str | None,
    verdicts: list[GateDevice],
    rows: Rows,
    hint: str,
) -> Gate:
    given = {device.verdict for device in verdicts} or {"pending"}
    verdict = next(ranked for ranked in _RANKING if ranked in given)
    verdicts.sort(key=lambda device: device.device)
    deciding = [device for device in verdicts if device.verdict == verdict]
    lead = _lead(verdict, deciding, merge_base, rows)
    reason = summary.sentence(rows.listed, lead, failures=rows.failures)
    if verdict == "no_baseline" and merge_base is None:
        reason += " Send its history with `opwatch-agent commits`, or name a base."
    return Gate(
        verdict=verdict,
        reason=comparisons.marked_if_simulated(project, reason + hint),
        head=head,
        merge_base=merge_base,
        devices=verdicts,
        rows=[],
        doubtful=sum(row.doubtful for row in rows.listed),
        lost=sum(row.lost for row in rows.listed),
        counts=rows.counts,
    )


def _lead(
    verdict: GateVerdict, deciding: list[GateDevice], merge_base: str | None, rows: Rows
) -> str:
    """Why there is neither a pass nor a fail, if that is so."""
    late = [device for device in deciding if not device.held] or deciding
    on = wording.listing([device.device for device in late], "device")
    match verdict:
        case "pending" if not deciding:
            return "No results for this commit yet"
        case "pending" if late[0].held:
            reruns_help = any(row.doubtful and not row.implausible for row in rows.listed)
            remedy = "reruns" if reruns_help else "a fix or an acceptance"
            return f"The policy holds the gate for {remedy} on {on}"
        case "pending":
            return f"Waiting for results from {on}"
        case "no_baseline" if merge_base is None:
            return "No ancestor of this commit is known on the default branch"
        case "no_baseline" if rows.counts["missing"] == len(rows):
            return f"Every case was skipped on {on}, so there is nothing to compare"
        case "no_baseline":
            return f"No ancestor has these cases measured on {on} in the same environment"
    return ""
