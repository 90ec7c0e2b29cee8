"""Joining series whose histories were split, by hand or by a project's rules for params."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opwatch.errors import Conflict
from opwatch.services.admin.plan import Plan
from opwatch.services.history.series import get
from opwatch.services.ingest import storing
from opwatch.services.ingest.identity import Identity
from opwatch.store import backlog, devices, joining, projects, series
from opwatch.store.database import Db, Row
from opwatch.store.joining import Holdings
from opwatch.store.projects import Project, ProjectSettings
from opwatch_agent.wire import Better
from opwatch_agent.wire.text import counted

_NO_RULES = ProjectSettings()


@dataclass(frozen=True)
class _SeriesMerge:
    """Series of one device that become one."""

    home: Identity
    rows: list[Row]
    # Other identities whose results are to go there.
    aliases: frozenset[Identity] = frozenset()


def join(db: Db, project: Project, series_id: int, into: int) -> Plan:
    source, target = get(db, project, series_id), get(db, project, into)
    if source.device_id != target.device_id:
        raise Conflict("the two series are on different devices: merge the devices first")
    if source.id == target.id:
        raise Conflict("the two are one series already")
    if bool(source.item.metric) != bool(target.item.metric):
        raise Conflict("one of the two has only ever failed, so it has no history to join")
    live = {row.id: row for row in joining.of_device(db, source.device_id) if not row.joined_to}
    ours, theirs = live[source.id], live[target.id]
    merges = [_SeriesMerge(identity_of(theirs), [theirs, ours]), *_failures(ours, theirs, live)]
    held = joining.holdings(db, source.device_id)
    for merge in merges:
        check_joinable(merge.rows, held)

    def apply() -> None:
        _apply_merges(db, project, source.device_id, merges)
        backlog.enqueue(db, project, [target.id])

    effect = (
        f"Move {counted(sum(held[source.id].values()), 'result')} of {source.item.title} "
        f"on {source.item.device}, and all to come, to {target.item.title}."
    )
    return Plan([effect], apply)


def add_alias(db: Db, project: Project, device_id: int, alias: Identity, home: Identity) -> None:
    """Send the results that one identity is yet to get to another's series."""
    _apply_merges(db, project, device_id, [_SeriesMerge(home, [], frozenset([alias]))])


def configure(db: Db, project: Project, edits: ProjectSettings) -> Plan:
    """Change the settings that `edits` sets. New rules for params apply to the past too."""
    before = project.settings
    after = before.model_copy(update={key: getattr(edits, key) for key in edits.model_fields_set})
    has_rules = edits.model_fields_set & {"ignored_params", "param_defaults"}
    merges = {
        device_id: list(_under_rules(db, device_id, after))
        for device_id in (devices.of_project(db, project.id) if has_rules else ())
    }
    rows = [row for of_device in merges.values() for merge in of_device for row in merge.rows]
    stale = [row for row in rows if identity_of(row, after).key != row.key]

    def apply() -> None:
        projects.save_settings(db, project.id, after)
        for device_id, of_device in merges.items():
            _apply_merges(db, project, device_id, of_device)
        # If the rule is taken back, results with these params start series of their own again.
        joining.free_keys(db, [row.id for row in stale])
        if stale or (after.smallest_change, after.muted) != (before.smallest_change, before.muted):
            backlog.enqueue(db, project, None)

    moved = sum(not row.joined_to for row in stale)
    effect = f"Drop params from {moved:,} series, and join those that become the same."
    return Plan([effect] if moved else [], apply)


def identity_of(row: Row, rules: ProjectSettings = _NO_RULES) -> Identity:
    return Identity.of(row._asdict(), rules)


def check_joinable(rows: Sequence[Row], held: Holdings) -> None:
    live = [row for row in rows if not row.joined_to]
    for known in ({row.unit for row in live}, {row.better for row in live}):
        if len(kinds := sorted(filter(None, known))) > 1:
            raise Conflict(
                f"the series of {live[0].name!r} measure different things: {' and '.join(kinds)}"
            )
    layouts = [layout for row in live for layout in held[row.id]]
    if len(set(layouts)) < len(layouts):
        raise Conflict(f"one run measured series of {live[0].name!r} side by side, so they differ")


def common_facts(rows: Sequence[Row]) -> tuple[str, Better | None, bool]:
    """The unit, direction and control flag of the series that these become."""
    return (
        next((row.unit for row in rows if row.unit), ""),
        next((row.better for row in rows if row.better), None),
        any(row.control for row in rows),
    )


def _failures(ours: Row, theirs: Row, live: dict[int, Row]) -> Iterator[_SeriesMerge]:
    """Failures that name no metric are kept beside a case's series, and follow the last of them."""
    left = [row for row in live.values() if row.family == ours.family and row is not ours]
    if ours.family != theirs.family and [row.metric for row in left] == [""]:
        there = [row for row in live.values() if row.key == theirs.family]
        yield _SeriesMerge(identity_of(theirs)._replace(metric=""), [*there, *left])


def _under_rules(db: Db, device_id: int, rules: ProjectSettings) -> Iterator[_SeriesMerge]:
    rows, held = joining.of_device(db, device_id), joining.holdings(db, device_id)
    ruled = {row.id: identity_of(row, rules) for row in rows}
    # Series belong together if the rules make them the same, or if they were joined before.
    leaders: dict[int | Identity, int | Identity] = {}

    def leader(member: int | Identity) -> int | Identity:
        while member in leaders:
            member = leaders[member]
        return member

    for row in rows:
        if (own := leader(row.joined_to or row.id)) != (shared := leader(ruled[row.id])):
            leaders[own] = shared
    groups = defaultdict(list)
    for row in rows:
        groups[leader(ruled[row.id])].append(row)
    for group in groups.values():
        if any(ruled[row.id].key != row.key for row in group):
            check_joinable(group, held)
            home = next(ruled[row.id] for row in reversed(group) if not row.joined_to)
            yield _SeriesMerge(home, group, frozenset(ruled[row.id] for row in group) - {home})


def _apply_merges(db: Db, project: Project, device_id: int, merges: Sequence[_SeriesMerge]) -> None:
    wanted = {name.key: name for merge in merges for name in (merge.home, *sorted(merge.aliases))}
    ids = joining.own_ids(db, device_id, wanted)
    if new := [identity for key, identity in wanted.items() if key not in ids]:
        storing.create_series(db, project, device_id, new)
        ids = joining.own_ids(db, device_id, wanted)
    targets = {
        member: ids[merge.home.key]
        for merge in merges
        for member in (
            *(row.id for row in merge.rows),
            *(ids[alias.key] for alias in merge.aliases),
        )
        if member != ids[merge.home.key]
    }
    series.describe(
        db, {ids[merge.home.key]: common_facts(merge.rows) for merge in merges if merge.rows}
    )
    joining.join(db, device_id, targets)
