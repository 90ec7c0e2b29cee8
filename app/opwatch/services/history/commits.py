"""Recording commits, so that a short hash and the whole one name the same commit."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from opwatch.errors import Invalid
from opwatch.store import backlog, commits, tags
from opwatch.store import projects as project_store
from opwatch.store.commits import StoredCommit
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch_agent.wire import Commit, CommitGraph

_SHORTEST_HASH = 7
_HASH = re.compile(rf"[0-9a-fA-F]{{{_SHORTEST_HASH},64}}")
_WHOLE_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


def record_graph(db: Db, project: Project, graph: CommitGraph) -> None:
    """Store commits, and set heads and tags. What a graph says replaces what was known."""
    labels = [*_labels(graph.commits), *graph.branches.values(), *graph.tags.values()]
    named = resolve(db, project, labels, "commits")
    _describe(db, project, graph.commits, named, overrule=True)
    commits.set_heads(db, project.id, {name: named[sha].id for name, sha in graph.branches.items()})
    _record_tags(db, project, {name: named[sha].id for name, sha in graph.tags.items()})


def record_times(db: Db, project: Project, times: Mapping[str, datetime]) -> None:
    """Give these commits their times, unless they have one."""
    dated = [Commit(sha=sha, committed_at=time) for sha, time in times.items()]
    _describe(db, project, dated, resolve(db, project, times, "commit.sha"), overrule=False)


def record_for_run(db: Db, project: Project, commit: Commit) -> int:
    """Store a run's commit, adding to what is known of it. Returns its id."""
    named = resolve(db, project, _labels([commit]), "commit.sha")
    _describe(db, project, [commit], named, overrule=False)
    commits.touch(db, project, [named[commit.sha].id])
    return named[commit.sha].id


def find(db: Db, project: Project, label: str, field: str) -> StoredCommit | None:
    """The commit that a label names, if one is known."""
    label = _spelling(label)
    same_stem = commits.with_stems(db, project.id, [_stem(label)])
    matches = (
        [commit for commit in same_stem if commit.sha == label]
        or [commit for commit in same_stem if commit.sha.startswith(label)]
        or [commit for commit in same_stem if _is_whole(label) and label.startswith(commit.sha)][:1]
    )
    return _only(matches, label, field)


def resolve(db: Db, project: Project, labels: Iterable[str], field: str) -> dict[str, StoredCommit]:
    """The commit that each label or tag names. Those that are new are added."""
    spelled = {label: _spelling(label) for label in labels}
    by_stem: defaultdict[str, list[StoredCommit]] = defaultdict(list)
    for commit in commits.with_stems(db, project.id, set(map(_stem, spelled.values()))):
        by_stem[commit.stem].append(commit)
    names = list(dict.fromkeys(spelled.values()))
    whole = list(filter(_is_whole, names))
    _expand_short_hashes(db, project, whole, by_stem)
    unknown = [name for name in names if not _is_whole(name) and not _match(name, by_stem, field)]
    tagged = _tagged(db, project, unknown)
    names = [name for name in names if name not in tagged]
    # Whole hashes go in first, so that the short ones beside them find them.
    for group in (whole, [name for name in names if not _is_whole(name)]):
        new = {name: _stem(name) for name in group if not _match(name, by_stem, field)}
        for commit in commits.add(db, project, new):
            by_stem[commit.stem].append(commit)
    matches = {
        label: tagged.get(name) or _match(name, by_stem, field) for label, name in spelled.items()
    }
    return {label: commit for label, commit in matches.items() if commit}


def _record_tags(db: Db, project: Project, commit_ids: Mapping[str, int]) -> None:
    """What was measured under a tag's name before the tag was known moves to the tag's commit."""
    if not commit_ids:
        return
    tags.save(db, project.id, commit_ids)
    names = [name for name in commit_ids if not _HASH.fullmatch(name)]
    targets = set(commit_ids.values())
    labelled = [
        commit for commit in commits.with_stems(db, project.id, names) if commit.id not in targets
    ]
    if labelled:
        _merge(db, project, {commit.id: commit_ids[commit.sha] for commit in labelled})


def _merge(db: Db, project: Project, survivors: Mapping[int, int]) -> None:
    commits.merge(db, project.id, survivors)
    project_store.invalidate_cached_history(db, project.id)
    backlog.enqueue(db, project, None)


def _tagged(db: Db, project: Project, names: Sequence[str]) -> dict[str, StoredCommit]:
    ids = tags.commit_ids(db, project.id, names) if names else {}
    stored = commits.by_ids(db, ids.values()) if ids else {}
    return {name: stored[commit_id] for name, commit_id in ids.items()}


def _match(name: str, by_stem: dict[str, list[StoredCommit]], field: str) -> StoredCommit | None:
    candidates = by_stem[_stem(name)]
    matches = [commit for commit in candidates if commit.sha == name] or [
        commit for commit in candidates if _is_whole(commit.sha) and commit.sha.startswith(name)
    ]
    return _only(matches, name, field)


def _only(matches: Sequence[StoredCommit], label: str, field: str) -> StoredCommit | None:
    if len(matches) > 1:
        message = (
            f"{label!r} is ambiguous: {matches[0].sha} and {matches[1].sha} both start with it"
        )
        raise Invalid(message, field)
    return matches[0] if matches else None


def _expand_short_hashes(
    db: Db, project: Project, hashes: Iterable[str], by_stem: dict[str, list[StoredCommit]]
) -> None:
    """Give each whole hash to the commit that was known by its start. Two such become one."""
    renamed = []
    survivors: dict[int, int] = {}
    for sha in hashes:
        candidates = by_stem[_stem(sha)]
        short = [
            stored
            for stored in candidates
            if not _is_whole(stored.sha) and sha.startswith(stored.sha)
        ]
        if not short:
            continue
        commit = replace(short[0], sha=sha)
        for other in short[1:]:
            commit = _fill(commit, other)
            survivors[other.id] = commit.id
        candidates[:] = [commit, *(stored for stored in candidates if stored not in short)]
        renamed.append(commit)
    commits.save(db, project, renamed)
    if survivors:
        _merge(db, project, survivors)
        for stem in by_stem:
            by_stem[stem] = []
        for commit in commits.with_stems(db, project.id, list(by_stem)):
            by_stem[commit.stem].append(commit)


def _describe(
    db: Db,
    project: Project,
    described: Iterable[Commit],
    named: dict[str, StoredCommit],
    *,
    overrule: bool,
) -> None:
    edited: dict[int, StoredCommit] = {}
    for commit in described:
        stored = named[commit.sha]
        known = edited.get(stored.id, stored)
        sent = StoredCommit(
            stored.id,
            stored.sha,
            stored.stem,
            None if commit.parents is None else [named[sha].id for sha in commit.parents],
            commit.committed_at,
            commit.subject,
            commit.author,
        )
        merged = _fill(sent, known) if overrule else _fill(known, sent)
        if merged != known:
            edited[stored.id] = merged
    commits.save(db, project, list(edited.values()))


def _fill(first: StoredCommit, second: StoredCommit) -> StoredCommit:
    """The first, with its gaps filled from the second."""
    # Parents outrank "no parents", which is what git itself says at a shallow clone's edge.
    parents = (
        first.parents or second.parents or ([] if [] in (first.parents, second.parents) else None)
    )
    return replace(
        first,
        parents=parents,
        committed_at=first.committed_at or second.committed_at,
        subject=first.subject or second.subject,
        author=first.author or second.author,
    )


def _labels(described: Iterable[Commit]) -> list[str]:
    return [label for commit in described for label in (*(commit.parents or ()), commit.sha)]


def _spelling(label: str) -> str:
    label = label.strip()
    return label.lower() if _HASH.fullmatch(label) else label


def _stem(name: str) -> str:
    return name[:_SHORTEST_HASH] if _HASH.fullmatch(name) else name


def _is_whole(name: str) -> bool:
    return _WHOLE_HASH.fullmatch(name) is not None
