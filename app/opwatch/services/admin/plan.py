"""A change that cannot be undone, worked out but not yet made."""

from collections.abc import Callable
from dataclasses import dataclass

from opwatch.store.database import Db
from opwatch.store.projects import Project


@dataclass(frozen=True)
class Plan:
    # What it will destroy or fuse, a sentence each. With none, nobody needs to be asked.
    effects: list[str]
    # Call it in the transaction that made the plan.
    apply: Callable[[], None]


# Makes a plan. It only reads, so it can be shown from a snapshot and made again under the lock.
Planner = Callable[[Db, Project], Plan]
