"""An incident as Markdown for a bug tracker, and the commands that reproduce it."""

import re
from collections.abc import Iterator

from opwatch.pages import phrases
from opwatch.pages.links import Links, is_hash
from opwatch.services.views.incident import IncidentView
from opwatch_agent.wire import report
from opwatch_agent.wire.markdown import code, prose
from opwatch_agent.wire.text import printable, short

_MOST_ROWS = 20


def commands(view: IncidentView) -> str | None:
    """The run's command at both ends of the range, or None if the run recorded none."""
    if not view.command:
        return None
    # A tab that was spelled out would no longer separate the shell's words.
    lines = ("\t".join(map(printable, line.split("\t"))) for line in view.command.splitlines())
    command = "\n".join(lines)
    ends = {view.incident.last_good: "before", view.incident.first_bad: "after"}
    steps = [
        f"git checkout {sha[:12]}  # {side}\n{command}"
        for sha, side in ends.items()
        if sha and is_hash(sha)
    ]
    return "\n".join(steps) or command


def markdown(view: IncidentView, links: Links) -> str:
    return "\n\n".join(filter(None, _blocks(view, links))) + "\n"


def _blocks(view: IncidentView, links: Links) -> Iterator[str]:
    incident = view.incident
    yield f"### {prose(incident.summary)}"
    if links.project and links.project.settings.simulated:
        yield "**Simulated data.** No real device measured this."
    rows = [
        f"| {code(report.case(change.series))} | {code(report.place(change.series))} "
        f"| {prose(phrases.quantity(change.before, change.series.unit))} "
        f"| {prose(phrases.quantity(change.after, change.series.unit))} "
        f"| {phrases.change(change.ratio, change.series)} |"
        for change in incident.changes
    ]
    if rows:
        head = ["| Case | Device | Before | After | Change |", "| --- | --- | ---: | ---: | ---: |"]
        yield "\n".join([*head, _bounded(rows, len(rows))])
    evidence = [*incident.evidence, view.message, view.bisection and view.bisection.summary]
    yield "\n".join(f"- {prose(line)}" for line in evidence if line)
    yield "**Commits in the range**" + ("" if incident.commits else ", which may hold others")
    commits = [
        f"- {_commit(commit.sha, links)} {prose(commit.subject or '')}".rstrip()
        for commit in view.suspects
    ]
    yield _bounded(commits, incident.commits or len(commits))
    if script := commands(view):
        fence = "`" * max(3, 1 + max(map(len, re.findall("`+", script)), default=0))
        yield f"**To reproduce**\n\n{fence}sh\n{script}\n{fence}"
    yield f"[Incident {incident.id} in opwatch](<{links.absolute(links.incident(incident.id))}>)"


def _commit(sha: str, links: Links) -> str:
    name, address = code(short(sha)), links.forge(sha)
    return f"[{name}](<{address}>)" if address else name


def _bounded(lines: list[str], total: int) -> str:
    more = ["", f"And {total - _MOST_ROWS:,} more."] if total > _MOST_ROWS else []
    return "\n".join([*lines[:_MOST_ROWS], *more])
