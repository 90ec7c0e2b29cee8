"""Keeping answers that read many results, for the next page or the next visitor.

A key names everything that its answer depends on, so an entry is never out of date, and replicas
need not share theirs.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from opwatch.store.database import Db
from opwatch.store.projects import Project

Value = TypeVar("Value")


class Memo(Generic[Value]):
    """Holds the `size` answers that were used last."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._values: OrderedDict[Hashable, Value] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, db: Db, project: Project, key: Hashable, compute: Callable[[], Value]) -> Value:
        whole_key = (db.engine, project.id, project.generation, key)
        with self._lock:
            if whole_key in self._values:
                self._values.move_to_end(whole_key)
                return self._values[whole_key]
        value = compute()
        with self._lock:
            self._values[whole_key] = value
            if len(self._values) > self._size:
                self._values.popitem(last=False)
        return value
