"""Histories that seem to have split in two: a series ends where a look-alike begins.

Ingest notes each such pair. It is a split for as long as the two are not joined, and no commit or
stretch of history has both.
"""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from opwatch.analysis.changes import look_alikes
from opwatch.services import history
from opwatch.services.access import projects
from opwatch.store import runs, series, splits
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Answer, Series
from opwatch_agent.wire.text import printable

# After this many commits the new series has a history of its own.
_RECENT_COMMITS = 50
_MOST_WARNINGS = 5


class Split(Answer):
    old: Series
    new: Series
    difference: str
    run: str
    """The id of the run that showed it."""
    commit: str | None
    """Where the new series begins on the default branch, if it does."""
    is_recent: bool
    command: str
    """What joins the two."""


class Splits(Answer):
    items: list[Split]


def as_case(item: Series) -> look_alikes.Case:
    kind = (item.suite, item.version, item.metric, item.unit, item.variant)
    return look_alikes.Case(item.id, kind, item.backend, item.name, item.params)


def standing(
    db: Db,
    project: Project,
    *,
    public_run_ids: Iterable[str] | None = None,
    case_id: int | None = None,
) -> list[Split]:
    rows = splits.unjoined(db, project.id, public_run_ids=public_run_ids, case_id=case_id)
    if not rows:
        return []
    ids = {series_id for row in rows for series_id in (row.dropped, row.started)}
    items = {stored.id: stored.item for stored in series.by_ids(db, ids)}
    commits = _commits_by_series(db, ids)
    trunk = history.of(db, project).trunk
    spans = {
        series_id: sorted(trunk.positions[key] for key in keys if key in trunk.positions)
        for series_id, keys in commits.items()
    }
    recent_from = trunk.measured[-_RECENT_COMMITS:][0] if trunk.measured else 0
    listed = {}
    for old, new, run_id in rows:
        if not (commits[old] and commits[new] and commits[old].isdisjoint(commits[new])):
            continue
        if spans[old] and spans[new]:
            # Older commits may have been measured later.
            old, new = sorted((old, new), key=spans.__getitem__)
            if spans[old][-1] > spans[new][0]:
                continue
        start = spans[new][0] if spans[new] else None
        listed[old, new] = Split(
            old=items[old],
            new=items[new],
            difference=look_alikes.difference(as_case(items[old]), as_case(items[new])),
            run=run_id,
            commit=None if start is None else trunk.sha(start),
            is_recent=start is not None and start >= recent_from,
            command=f"opwatch series join {old} {new} --project {shlex.quote(project.name)}",
        )
    return list(listed.values())


def _commits_by_series(db: Db, ids: set[int]) -> dict[int, set[int]]:
    holding = runs.counted_holding(db, ids)
    by_layout = defaultdict(set)
    for run in holding:
        by_layout[run.layout_id].add(run.commit_id)
    commits: dict[int, set[int]] = {series_id: set() for series_id in ids}
    for layout_id, held in runs.series_ids(db, holding).items():
        for series_id in ids.intersection(held):
            commits[series_id] |= by_layout[layout_id]
    return commits


def warnings(db: Db, project_name: str, public_run_ids: Sequence[str]) -> list[str]:
    """One for each way in which these runs have split series, the latest first."""
    if not splits.any_of_runs(db, public_run_ids):
        return []
    project = projects.get(db, project_name)
    groups = defaultdict(list)
    for split in reversed(standing(db, project, public_run_ids=public_run_ids)):
        groups[split.difference].append(split)
    page = f"/p/{quote(project.name, safe='')}/splits"
    texts = [_warning(project, group, page) for group in list(groups.values())[:_MOST_WARNINGS]]
    if len(groups) > _MOST_WARNINGS:
        texts.append(f"more histories may have split: see the page {page}")
    return [printable(text) for text in texts]


def _warning(project: Project, group: Sequence[Split], page: str) -> str:
    split = group[0]
    others = f", and so may {len(group) - 1:,} more" if group[1:] else ""
    command = f"`{_rule_for_all(project, group) or split.command}`"
    return (
        f"a history may have split in two{others}: on {split.new.device}, {split.old.title:.200} "
        f"ends and {split.new.title:.200} begins, which differs only in {split.difference:.200}. "
        f"No change between them will be found. If they are one benchmark, join them on the page "
        f"{page}, or with {command}."
    )


def _rule_for_all(project: Project, group: Sequence[Split]) -> str | None:
    """Where many series gained the same params, one setting joins them all."""
    first = group[0]
    added = {key: value for key, value in first.new.params.items() if key not in first.old.params}
    if not (added and group[1:]) or any(
        split.new.params != split.old.params | added for split in group
    ):
        return None
    defaults = shlex.quote(json.dumps(project.settings.param_defaults | added))
    return f"opwatch project set {shlex.quote(project.name)} param_defaults={defaults}"
