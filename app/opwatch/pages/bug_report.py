"""An incident as Markdown for a bug tracker, and the commands that reproduce it."""

import re
from collections.abc import Iterator

from opwatch.pages import phrases, standings
from opwatch.pages.links import Links, is_hash
from opwatch.services.views.incident import IncidentView
from opwatch_agent.wire import report
from opwatch_agent.wire.answers import Incident
from opwatch_agent.wire.markdown import code, inline_code, searchable
from opwatch_agent.wire.text import printable, short

_MOST_ROWS = 20
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*[mK]")


def commands(view: IncidentView) -> str | None:
    """The run's command on both sides of the change, or None if the run recorded none."""
    if not view.command:
        return None
    incident, command = view.incident, _printable_lines(view.command)
    ends = {incident.last_good: "before", incident.first_bad: "after"}
    if incident.cause == "environment":
        ends = {incident.first_bad: "run this one commit in the old environment and in the new"}
    elif incident.cause == "machine":
        ends = {incident.first_bad: "any commit will do, since the machine changed, not the code"}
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
    yield f"### {searchable(incident.summary)}"
    if links.project and links.project.settings.simulated:
        yield "**Simulated data.** No real device measured this."
    if not view.analysed:
        yield "**The newest runs are not analysed yet,** so this may be out of date."
    yield "\n".join(_facts(incident, links))
    yield _changes(incident)
    evidence = [*incident.evidence, view.bisection and view.bisection.summary]
    yield "\n".join(f"- {searchable(line)}" for line in evidence if line)
    if incident.clue:
        yield f"**The leading clue:** {searchable(incident.clue)}"
    if view.message:
        log = _printable_lines(_COLOUR_CODE.sub("", view.message))
        yield f"**What the run said**\n\n{_fenced(log, 'text')}"
    if incident.cause not in ("environment", "machine") and not incident.gradual:
        if incident.last_good is None:
            yield "**The oldest commit known to show it**"
        else:
            yield "**Commits in the range**" + (
                "" if incident.commits else ", which may hold others"
            )
        commits = [
            f"- {_commit(commit.sha, links)} {searchable(commit.subject or '')}".rstrip()
            for commit in view.suspects
        ]
        yield _bounded(commits, incident.commits or len(commits))
    if script := commands(view):
        yield f"**To reproduce**\n\n{_fenced(script, 'sh')}"
    yield from _notes(incident)
    yield f"[Incident {incident.id} in opwatch](<{links.absolute(links.incident(incident.id))}>)"


def _facts(incident: Incident, links: Links) -> Iterator[str]:
    attention = "needs attention" if incident.needs_attention else "needs no attention"
    yield f"- **State:** {incident.state}, and it {attention}"
    yield f"- **What remains:** {standings.standing(incident)}"
    commits = {
        "The drift starts after" if incident.gradual else "Last good commit": incident.last_good,
        "It reaches" if incident.gradual else "First bad commit": incident.first_bad,
        "Recovered in": incident.recovered_in,
    }
    yield from (f"- **{name}:** {_commit(sha, links)}" for name, sha in commits.items() if sha)
    if incident.link:
        yield f"- **Link:** <{printable(incident.link).replace('<', '%3C').replace('>', '%3E')}>"


def _changes(incident: Incident) -> str:
    rows = [
        f"| {code(report.case(change.series))} | {code(report.place(change.series))} "
        f"| {searchable(phrases.quantity(change.before, change.series.unit))} "
        f"| {searchable(phrases.quantity(change.after, change.series.unit))} "
        f"| {phrases.change(change.ratio, change.series)} "
        f"| {standings.at_head(change)} |"
        for change in incident.changes[:_MOST_ROWS]
    ]
    head = [
        "| Case | Device | Before | After | Change | At the head |",
        "| --- | --- | ---: | ---: | ---: | ---: |",
    ]
    return "\n".join([*head, _bounded(rows, incident.change_count or 0)]) if rows else ""


def _notes(incident: Incident) -> Iterator[str]:
    if noted := [event for event in incident.history if event.note][-_MOST_ROWS:]:
        yield "**Notes**"
    for event in noted:
        quoted = "\n".join(f"> {searchable(line)}" for line in (event.note or "").splitlines())
        yield f"{searchable(event.actor)}, {phrases.day(event.at)}:\n{quoted}"


def _printable_lines(text: str) -> str:
    # A tab that was spelled out would no longer separate the shell's words.
    return "\n".join("\t".join(map(printable, line.split("\t"))) for line in text.splitlines())


def _fenced(text: str, language: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text}\n{fence}"


def _commit(sha: str, links: Links) -> str:
    name, address = inline_code(short(sha)), links.forge(sha)
    return f"[{name}](<{address}>)" if address else name


def _bounded(lines: list[str], total: int) -> str:
    more = ["", f"And {total - _MOST_ROWS:,} more."] if total > _MOST_ROWS else []
    return "\n".join([*lines[:_MOST_ROWS], *more])
