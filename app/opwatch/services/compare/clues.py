"""What the lab has found about why a commit fails the gate."""

from collections.abc import Iterable
from datetime import UTC, datetime

from opwatch.store import explanations
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Gate
from opwatch_agent.wire.summary import Failure


def with_clues(db: Db, project: Project, gate: Gate, failures: Iterable[Failure]) -> Gate:
    """From the device with the worst slowdown, among those that have been explained."""
    if gate.verdict != "fail":
        return gate
    slower = {failure.device for failure in failures if failure.verdict == "regression"}
    bases = {(device.device, device.base) for device in gate.devices if device.device in slower}
    related = [
        row
        for row in explanations.at_heads(db, project.id, [gate.head])
        if (row.device, row.base) in bases and not row.improvement
    ]
    done = [row for row in related if row.sentences]
    worst = max(done, key=lambda row: row.slowdown or 0, default=None)
    awaited = not worst and any(row.is_awaited(datetime.now(UTC)) for row in related)
    return gate.model_copy(
        update={"clues": worst.sentences if worst else [], "explaining": awaited}
    )
