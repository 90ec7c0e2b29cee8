"""Pairing the cases that a run starts with those that it drops, where they look like one case."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple

_WORD = re.compile(r"[^\W\d_]++|[\d.]++")
# A suffix such as /min_time:2.000 has three words.
_MOST_SUFFIX_WORDS = 8
# Each two sets of param names cost a pass over their cases.
_MOST_PARAM_SETS = 20


class Case(NamedTuple):
    id: int
    kind: Hashable
    """All that must be equal: the suite, the metric, the unit and the like."""
    backend: str
    name: str
    params: Mapping[str, object]


_Keys = Callable[[Case], Iterable[Hashable]]


def pair(started: Iterable[Case], dropped: Iterable[Case]) -> dict[int, int]:
    """By a started case's id, that of its look-alike. Earlier dropped cases are preferred."""
    new, old = {case.id: case for case in started}, {case.id: case for case in dropped}
    pairs: dict[int, int] = {}

    def match(new_keys: _Keys, old_keys: _Keys) -> None:
        if not (new and old):
            return
        waiting: defaultdict[Hashable, deque[int]] = defaultdict(deque)
        for case in old.values():
            for key in old_keys(case):
                waiting[case.kind, key].append(case.id)
        for case in list(new.values()):
            for key in new_keys(case):
                queue = waiting[case.kind, key]
                while queue and queue[0] not in old:
                    queue.popleft()
                if queue:
                    pairs[new.pop(case.id).id] = old.pop(queue.popleft()).id
                    break

    # From the surest sign to the least: new spellings, what came or went, and then changes.
    match(_folded, _folded)
    for projection in (_renamed, _projection):
        for new_names in _param_sets(new.values()):
            for old_names in _param_sets(old.values()):
                if _are_close(new_names, old_names):
                    shared = new_names & old_names
                    match(projection(new_names, shared), projection(old_names, shared))
    match(_shortened, _whole)
    match(_whole, _shortened)
    match(_less_one_value, _less_one_value)
    match(_stem, _stem)
    return pairs


def difference(old: Case, new: Case) -> str:
    """How two look-alikes differ, to follow the words "only in"."""
    if _folded(old) == _folded(new):
        return "letter case"
    if old.backend != new.backend:
        return "the end of the backend"
    names = {*old.params, *new.params}
    changed = sorted(name for name in names if old.params.get(name) != new.params.get(name))
    if not changed:
        return "the end of the name"
    return f"the param{'s' * (len(changed) > 1)} {', '.join(changed)}"


def _param_sets(cases: Iterable[Case]) -> list[frozenset[str]]:
    return list(dict.fromkeys(frozenset(case.params) for case in cases))[:_MOST_PARAM_SETS]


def _are_close(first: frozenset[str], second: frozenset[str]) -> bool:
    """A build may add several params at once, or rename one."""
    return first < second or second < first or len(first - second) == len(second - first) == 1


def _key(case: Case, param_names: Iterable[str]) -> Hashable:
    return case.backend, case.name, frozenset((name, case.params[name]) for name in param_names)


def _folded(case: Case) -> list[Hashable]:
    params = frozenset(
        (key.casefold(), str(value).casefold()) for key, value in case.params.items()
    )
    return [(case.backend.casefold(), case.name.casefold(), params)]


def _renamed(names: frozenset[str], shared: frozenset[str]) -> _Keys:
    """A param that has only been renamed keeps its values, in whatever order the cases come."""
    return lambda case: [
        (key, frozenset(case.params[name] for name in names - shared))
        for key in _projection(names, shared)(case)
    ]


def _projection(names: frozenset[str], shared: frozenset[str]) -> _Keys:
    return lambda case: [_key(case, shared)] if case.params.keys() == names else []


def _less_one_value(case: Case) -> list[Hashable]:
    return [(name, _key(case, case.params.keys() - {name})) for name in case.params]


def _whole(case: Case) -> list[Hashable]:
    return [_key(case, case.params)]


def _shortened(case: Case) -> list[Hashable]:
    shorter = [case._replace(name=name) for name in _beginnings(case.name)]
    shorter += [case._replace(backend=backend) for backend in _beginnings(case.backend)]
    return [_key(other, case.params) for other in shorter]


def _beginnings(name: str) -> list[str]:
    """The name without its last word, its last two words, and so on."""
    words = list(_WORD.finditer(name))[1:][-_MOST_SUFFIX_WORDS:]
    ends = (end for word in reversed(words) for end in range(word.start(), word.start() - 4, -1))
    return [name[:end] for end in ends if _is_boundary(name, end)]


def _is_boundary(name: str, end: int) -> bool:
    return end > 0 and not (name[end - 1 : end + 1].isalpha() or name[end - 1 : end + 1].isdigit())


def _stem(case: Case) -> list[Hashable]:
    words = list(_WORD.finditer(case.name))
    stems = (case._replace(name=case.name[: word.start()]) for word in words[1:][-1:])
    return [_key(stem, case.params) for stem in stems]
