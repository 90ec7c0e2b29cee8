"""Keeping answers that read many results, for the next page or the next visitor.

A key names everything that its answer depends on, so an entry is never out of date, and replicas
need not share theirs.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from opwatch.store.database import Db, is_writing
from opwatch.store.projects import Project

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
        # A write may yet be rolled back, and its revision be used again.
        if is_writing(db):
            return compute()
        whole_key = (db.engine, project.id, project.generation, key)
        with self._lock:
            if whole_key in self._values:
                self._values.move_to_end(whole_key)
                return self._values[whole_key]
            # Room is made first, so that two large answers are never in memory together.
            while self._weight > self._size:
                self._weight -= self._weigh(self._values.popitem(last=False)[1])
        value = compute()
        with self._lock:
            if whole_key not in self._values:
                self._values[whole_key] = value
                self._weight += self._weigh(value)
        return value
