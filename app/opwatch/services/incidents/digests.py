"""All that is said of an incident's changes as a whole, at a small cost for each change."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from opwatch.analysis.ratios import FAULT_SEVERITY
from opwatch.services.memo import Memo
from opwatch.store import backlog, incident_changes
from opwatch.store.database import Db, Row
from opwatch.store.projects import Project


@dataclass(frozen=True)
class Digest:
    # The largest change comes first, and controls come last.
    change_ids: list[int]
    # Those with the smallest and the largest ratio. It is empty if none has a ratio.
    extreme_ids: list[int]
    device_ids: set[int]
    # The distinct names of their cases, in the order of the changes.
    names: list[str]
    case_count: int
    # The rows of `incident_changes.traits`.
    traits: Sequence[Row]


# It has room for about this many changes.
_kept: Memo[Digest] = Memo(200_000, lambda digest: len(digest.change_ids) + 100)


def of(
    db: Db, project: Project, incident_ids: Sequence[int], devices: Mapping[int, str]
) -> dict[int, Digest]:
    """By incident id. `devices` are the names of the project's devices, by id."""
    if not backlog.is_at_rest(db, project.id):
        return dict(zip(incident_ids, _read(db, incident_ids, devices), strict=True))
    keys = [(project.revision, incident_id) for incident_id in incident_ids]
    kept = _kept.get_many(db, project, keys, lambda new: _read(db, [i for _, i in new], devices))
    return {incident_id: digest for (_, incident_id), digest in kept.items()}


def _read(db: Db, incident_ids: Sequence[int], devices: Mapping[int, str]) -> Iterator[Digest]:
    numbers = incident_changes.numbers(db, incident_ids)
    case_ids = np.unique(numbers["case"])
    cases = {row[0]: row for row in incident_changes.case_names(db, case_ids.tolist())}
    ratios = np.where(numbers["ratio"] > 0, numbers["ratio"], 1)
    sizes = np.minimum(np.maximum(ratios, 1 / ratios) - 1, FAULT_SEVERITY)
    order = np.lexsort(
        (
            numbers["id"],
            _ranks(numbers["device"], devices),
            _ranks(numbers["case"], {key: row[2] for key, row in cases.items()}),
            -sizes,
            numbers["control"],
            numbers["incident"],
        )
    )
    numbers, sizes = numbers[order], sizes[order]
    traits = defaultdict(list)
    for row in incident_changes.traits(db, incident_ids):
        traits[row.incident_id].append(row)

    for incident_id in incident_ids:
        own = slice(*numbers["incident"].searchsorted([incident_id, incident_id + 1]))
        ids, has_ratio = numbers["id"][own], numbers["ratio"][own] > 0
        by_size = ids[has_ratio][sizes[own][has_ratio].argsort(kind="stable")]
        builds = sorted({row.build for row in traits[incident_id]} - {None})
        titles = dict.fromkeys(
            (name, title)
            for _, own_name, _, title in map(
                cases.__getitem__, dict.fromkeys(numbers["case"][own].tolist())
            )
            for name in ([own_name] if own_name else map(_build_name, builds))
        )
        yield Digest(
            change_ids=ids.tolist(),
            extreme_ids=by_size[[0, -1]].tolist() if len(by_size) else [],
            device_ids=set(numbers["device"][own].tolist()),
            names=list(dict.fromkeys(name for name, _ in titles)),
            case_count=len(titles),
            traits=traits[incident_id],
        )


def _ranks(ids: NDArray[np.int32], texts: Mapping[int, str]) -> NDArray[np.int64]:
    """For each id, the place of its text among all of the texts."""
    in_order = np.array(sorted(texts, key=texts.__getitem__), np.int64)
    places = in_order.argsort()
    return places[in_order[places].searchsorted(ids)]


def _build_name(variant: str) -> str:
    return " ".join(filter(None, ["the", variant, "build"]))
