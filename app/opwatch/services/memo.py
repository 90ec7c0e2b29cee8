"""Keeping answers that read many results, for the next page or the next visitor.

A key names everything that its answer depends on, so an entry is never out of date, and replicas
need not share theirs.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, TypeVar

from opwatch.store.database import Db, is_writing
from opwatch.store.projects import Project

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Memo(Generic[Value]):
    """Holds the newest answer, and those used before it while their weights add up to `size`."""

    def __init__(self, size: int, weigh: Callable[[Value], int] = lambda _: 1) -> None:
        self._size = size
        self._weigh = weigh
        self._weight = 0
        self._values: OrderedDict[Hashable, Value] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, db: Db, project: Project, key: Hashable, compute: Callable[[], Value]) -> Value:
        return self.get_many(db, project, [key], lambda _: [compute()])[key]

    def get_many(
        self,
        db: Db,
        project: Project,
        keys: Sequence[Key],
        compute: Callable[[Sequence[Key]], Iterable[Value]],
    ) -> dict[Key, Value]:
        """`compute` gives the answers for the keys that have none yet, in their order."""
        # A write may yet be rolled back, and its revision be used again.
        if is_writing(db):
            return dict(zip(keys, compute(keys), strict=True))
        scope, values = (db.engine, project.id, project.generation), {}
        with self._lock:
            for key in keys:
                if (scope, key) in self._values:
                    self._values.move_to_end((scope, key))
                    values[key] = self._values[scope, key]
            if not (missing := [key for key in keys if key not in values]):
                return values
            # Room is made first, so that two large answers are never in memory together.
            while self._weight > self._size:
                self._weight -= self._weigh(self._values.popitem(last=False)[1])
        values |= zip(missing, compute(missing), strict=True)
        with self._lock:
            for key in missing:
                if (scope, key) not in self._values:
                    self._values[scope, key] = values[key]
                    self._weight += self._weigh(values[key])
        return values
