"""The one answer that CI needs: may this commit merge?"""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from opwatch.services import history
from opwatch.services.access import projects
from opwatch.services.compare import comparisons
from opwatch.services.compare.comparisons import DeviceComparison, Fork
from opwatch.services.history import commits
from opwatch.store import acceptances, devices
from opwatch.store.database import Db
from opwatch.store.devices import StoredDevice
from opwatch.store.projects import Project
from opwatch_agent.wire import Commit, wording
from opwatch_agent.wire.answers import Difference, Gate, GateDevice, GateVerdict
from opwatch_agent.wire.fields import Document, Key, Revision, Text

# Each outranks those after it.
_RANKING: tuple[GateVerdict, ...] = ("fail", "pending", "no_baseline", "pass")
_FAILINGS = {"wrong": "gave wrong results", "failed": "failed", "regression": "got worse"}
_MOST_HINTS = 3
_ABSENT = DeviceComparison(has_head=False, base=None, rows=[], awaited=[])


class Acceptance(Document):
    """An intended slowdown, which the gate lets through for one commit."""

    commit: Revision
    series: Key = "*"
    """A pattern of the series that may be slower."""
    note: Text | None = None


def decide(db: Db, project: Project, head: str, base: str | None, require: Sequence[str]) -> Gate:
    head_id = history.find_commit(db, project, head, "head")
    known = devices.of_project(db, project.id)
    named = {name: devices.find(db, project.id, name) for name in require}
    hint = _unknown([name for name in named if not named[name]], known.values())
    if head_id is None:
        waiting = [_device(name, _ABSENT, None, required=True) for name in dict.fromkeys(require)]
        return _gate(head, None, waiting, [], hint)

    required = {device.id for device in named.values() if device}
    fork = comparisons.fork_of(db, project, base, head_id)
    compared = comparisons.by_device(db, project, fork, head_id, also=required)
    verdicts = [
        _device(known[key].name, comparison, fork, required=key in required)
        for key, comparison in compared.items()
    ]
    verdicts += [_device(name, _ABSENT, fork, required=True) for name in named if not named[name]]
    rows = comparisons.in_order(row for device in compared.values() for row in device.rows)
    merge_base = fork.line.sha(fork.position) if fork.position >= 0 else None
    return _gate(fork.line.graph[head_id].sha, merge_base, verdicts, rows, hint)


def accept(db: Db, name: str, acceptance: Acceptance, actor: str) -> None:
    project = projects.revise(db, name)
    commit_id = commits.record_for_run(db, project, Commit(sha=acceptance.commit))
    acceptances.add(db, commit_id, acceptance.series, acceptance.note, actor, datetime.now(UTC))


def _unknown(names: Sequence[str], known: Iterable[StoredDevice]) -> str:
    """A misspelt device would be awaited for ever, but a new one may yet report."""
    known_names = [device.name for device in known]
    return "".join(
        f" No device is called {name!r} yet{projects.did_you_mean(name, known_names)}."
        for name in names[:_MOST_HINTS]
    )


def _device(
    name: str, comparison: DeviceComparison, fork: Fork | None, *, required: bool
) -> GateDevice:
    judged = [row for row in comparison.rows if row.verdict != "missing"]
    tested = [row for row in judged if not row.series.control] or judged
    verdict: GateVerdict = "pass"
    if any(row.fails_gate for row in judged):
        verdict = "fail"
    elif not comparison.has_head or (required and comparison.awaited):
        verdict = "pending"
    elif all(row.base is None for row in tested):
        verdict = "no_baseline"
    base = distance = None
    if fork and comparison.base is not None:
        base, distance = (
            fork.line.sha(comparison.base),
            fork.line.distance(comparison.base, fork.position),
        )
    return GateDevice(
        device=name,
        verdict=verdict,
        required=required,
        base=base,
        distance=distance,
        awaited=comparison.awaited,
    )


def _gate(
    head: str, merge_base: str | None, verdicts: list[GateDevice], rows: list[Difference], hint: str
) -> Gate:
    given = {device.verdict for device in verdicts} or {"pending"}
    verdict = next(ranked for ranked in _RANKING if ranked in given)
    verdicts.sort(key=lambda device: device.device)
    deciding = wording.listing(
        [device.device for device in verdicts if device.verdict == verdict], "device"
    )
    return Gate(
        verdict=verdict,
        reason=_reason(verdict, deciding, merge_base, rows) + hint,
        head=head,
        merge_base=merge_base,
        devices=verdicts,
        rows=rows,
    )


def _reason(verdict: GateVerdict, on: str, merge_base: str | None, rows: list[Difference]) -> str:
    match verdict:
        case "fail":
            parts = [
                f"{wording.listing(names, 'case')} {what}"
                for kind, what in _FAILINGS.items()
                if (names := [r.series.name for r in rows if r.fails_gate and r.verdict == kind])
            ]
            return f"{', and '.join(parts)} on {on}."
        case "pending":
            return f"Waiting for results from {on}." if on else "No results for this commit yet."
        case "no_baseline" if merge_base is None:
            return (
                "No ancestor of this commit is known on the default branch. "
                "Send its history with `opwatch-agent commits`, or name a base."
            )
        case "no_baseline" if all(row.verdict == "missing" for row in rows):
            return f"Every case was skipped on {on}, so there is nothing to compare."
        case "no_baseline":
            return f"No ancestor has these cases measured on {on} in the same environment."
    tested = [row for row in rows if not row.series.control]
    excused = any(row.verdict in _FAILINGS for row in tested)
    fine = (
        "Only what is muted, accepted or already failing is worse"
        if excused
        else "Nothing got worse"
    )
    unsure = sum(row.verdict == "inconclusive" for row in tested)
    need = "needs" if unsure == 1 else "need"
    return f"{fine}, but {unsure:,} series {need} a rerun to be sure." if unsure else f"{fine}."
