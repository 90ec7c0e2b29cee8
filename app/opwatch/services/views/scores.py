"""The scores along the default branch, and where each device and suite stands now."""

from datetime import datetime

from pydantic import Field

from opwatch.services import history
from opwatch.services.overview import scores
from opwatch.services.views.timeline_model import TagMark
from opwatch.store import tags
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Answer
from opwatch_agent.wire.overview import Score
from opwatch_agent.wire.text import natural_key


class ScoresView(Answer):
    items: list[Score]
    tags: list[TagMark]
    places: dict[str, tuple[int, datetime | None]] = Field(exclude=True)
    """By commit, its position and its time."""

    def by_device(self) -> dict[str, list[Score]]:
        lines: dict[str, list[Score]] = {}
        for item in self.items:
            lines.setdefault(item.device, []).append(item)
        return {name: lines[name] for name in sorted(lines, key=natural_key)}


def of(db: Db, project: Project, device: str | None, suite: str | None) -> ScoresView:
    items = scores.of(db, project, device, suite)
    line = history.of(db, project).trunk
    shas = {item.commit for item in items}
    positions = [position for position in line.measured if line.sha(position) in shas]
    span = range(positions[0], positions[-1] + 1) if positions else range(0)
    marks = [
        TagMark(x=position, name=name)
        for name, commit_id in tags.commit_ids(db, project.id).items()
        if (position := line.positions.get(commit_id, -1)) in span
    ]
    return ScoresView(
        items=items,
        tags=sorted(marks, key=lambda mark: mark.x),
        places={line.sha(at): (at, line.time_of(line.commits[at])) for at in positions},
    )


def newest_by_suite(db: Db, project: Project) -> dict[str, dict[str, float]]:
    """By suite and device, the newest score."""
    newest: dict[str, dict[str, float]] = {}
    for device, linked in scores.by_device(db, project).items():
        for suite in filter(None, set(linked.suites)):
            if values := linked.scores(suite).scores:
                newest.setdefault(suite, {})[device] = values[-1]
    return {suite: newest[suite] for suite in sorted(newest, key=natural_key)}
