"""Which explanation belongs to an incident, and how far it has come."""

from collections.abc import Sequence
from typing import Literal

from opwatch.errors import NotFound
from opwatch.store import commits, explanations
from opwatch.store.database import Db
from opwatch.store.explanations import StoredExplanation
from opwatch.store.incidents import IncidentFilter, StoredIncident
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Answer, IncidentKind
from opwatch_agent.wire.explanation import Explanation

EXPLAINED_KINDS: tuple[IncidentKind, ...] = ("regression", "improvement")
# Those that are explained without anybody asking.
REGRESSIONS = IncidentFilter(kinds=EXPLAINED_KINDS[:1], needs_attention=True)


class ExplanationStatus(Answer):
    state: Literal["waiting", "done", "failed"]
    """Of the latest attempt. An earlier one's explanation stays until that is done."""
    device: str
    bench: str
    message: str
    """Why it failed, if it did."""
    explanation: Explanation | None


def attempts(
    db: Db, project: Project, stored: Sequence[StoredIncident]
) -> dict[int, list[StoredExplanation]]:
    """By an incident's stored id, those that are about its range, oldest first, if it has any."""
    stored = [
        incident
        for incident in stored
        if incident.kind in EXPLAINED_KINDS and incident.last_good_id
    ]
    if not stored:
        return {}
    ends = {
        end or 0 for incident in stored for end in (incident.last_good_id, incident.first_bad_id)
    }
    shas = {key: commit.sha for key, commit in commits.by_ids(db, ends).items()}
    by_range: dict[tuple[str | None, str | None, bool], list[StoredExplanation]] = {}
    for row in explanations.at_heads(db, project.id, shas.values()):
        by_range.setdefault((row.base, row.head, row.improvement), []).append(row)
    ranges = {
        incident.id: (
            shas.get(incident.last_good_id or 0),
            shas.get(incident.first_bad_id),
            incident.kind == "improvement",
        )
        for incident in stored
    }
    return {key: by_range[span] for key, span in ranges.items() if span in by_range}


def of_incidents(
    db: Db, project: Project, stored: Sequence[StoredIncident]
) -> dict[int, StoredExplanation]:
    return {key: _shown(rows) for key, rows in attempts(db, project, stored).items()}


def _shown(rows: list[StoredExplanation]) -> StoredExplanation:
    """The latest that is done, or else the latest."""
    return max(rows, key=lambda row: (row.is_done, row.id))


def leading_clues(db: Db, project: Project, stored: Sequence[StoredIncident]) -> dict[int, str]:
    explained = of_incidents(db, project, stored)
    return {key: row.sentences[0] for key, row in explained.items() if row.sentences}


def status(db: Db, project: Project, incident: StoredIncident) -> ExplanationStatus | None:
    if not (rows := attempts(db, project, [incident]).get(incident.id)):
        return None
    latest, shown = rows[-1], _shown(rows)
    return ExplanationStatus(
        state="done" if latest.is_done else "failed" if latest.finished_at else "waiting",
        device=shown.device,
        bench=shown.bench,
        message=latest.message,
        explanation=explanations.document(db, shown.id) if shown.is_done else None,
    )


def document(db: Db, project: Project, incident: StoredIncident) -> Explanation:
    progress = status(db, project, incident)
    if progress and progress.explanation:
        return progress.explanation
    why = f" ({progress.state}). {progress.message}" if progress else ""
    raise NotFound(f"incident {incident.number} has not been explained{why}".strip())
