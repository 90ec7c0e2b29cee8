"""A report in words: the sections that its page and its Markdown share, and the Markdown."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import filterfalse
from typing import NamedTuple

from opwatch.analysis.ratios import FAULT_SEVERITY, size_of
from opwatch.services.overview.across_epochs import LINKED
from opwatch_agent.wire import doubt, units, wording
from opwatch_agent.wire import report as rows_in_words
from opwatch_agent.wire.answers import Difference, Incident, Series
from opwatch_agent.wire.markdown import code, inline_code, prose
from opwatch_agent.wire.overview import DeviceReport, EnvironmentChange, Mean, ReleaseReport
from opwatch_agent.wire.text import counted, short

MOST_CHANGES = 10
MOST_CASES = 20
ENVIRONMENT = "Changes of environment or machine, and not of code"
NOT_ANALYSED = "The newest runs are not analysed yet, so incidents may be missing."
BACKWARDS = (
    "The head is older than the base, so gains are losses and losses are gains in the order of "
    "history, which the incidents follow. Swap the two for release notes."
)


class CaseEntry(NamedTuple):
    """One case in a list, with the places where the list's heading holds for it."""

    series: Series
    places: list[str]

    @property
    def where(self) -> str:
        return wording.listing(self.places, "place", most=6)


def interval(mean: Mean) -> str:
    """Such as "0.4% faster to 1.2% slower"."""
    return " to ".join(map(_bound, mean.interval)) if mean.interval else ""


def _bound(slowdown: float) -> str:
    return f"{wording.amount(slowdown)} {'slower' if slowdown > 1 else 'faster'}"


def is_clear(mean: Mean) -> bool:
    """Whether the interval leaves out "no change"."""
    return mean.interval is not None and not mean.interval[0] <= 1 <= mean.interval[1]


def outcome(mean: Mean) -> str:
    if mean.slowdown is None:
        return "not compared"
    change = wording.speed_change(mean.slowdown)
    return change if is_clear(mean) else f"{change}, within the noise"


def caveat(device: DeviceReport) -> str:
    """What must be read with a device's mean."""
    if device.head is None:
        return "It measured nothing between the two."
    if device.base is None:
        return "It was first measured after the base."
    notes = [] if device.cases else ["No time or rate has a value at both."]
    ends = (
        ("from", device.base, device.base_behind, "base"),
        ("up to", device.head, device.behind, "head"),
    )
    stand_ins = [
        f"{preposition} {short(sha)}, "
        f"{counted(behind, 'commit') if behind else 'some commits'} before the {end}"
        for preposition, sha, behind, end in ends
        if behind != 0
    ]
    if stand_ins:
        notes.append(f"It was compared {', '.join(stand_ins)}.")
    if device.linked:
        notes.append("The change of its environment is left out.")
    return " ".join(notes)


def effect(change: EnvironmentChange) -> str:
    difference = ", ".join(change.difference) or "the environment changed"
    if change.slowdown is None:
        return difference
    mean = f"a geometric mean of {counted(change.cases, 'case')}"
    return f"{difference}: {wording.speed_change(change.slowdown)} as {mean}"


def row_change(row: Difference) -> str:
    if row.ratio:
        return wording.change(row.ratio, row.series)
    return wording.direction(row.series, (row.head or 0) > (row.base or 0))


def row_note(row: Difference, report: ReleaseReport) -> str:
    """What must be read with a row's change."""
    notes = ["without its change of environment"] if row.reason == LINKED else []
    if row.doubtful and (judged := doubt.judged_to_show(row)):
        notes.append(f"judged {wording.change(judged, row.series)} from nearby commits")
    if row.incident in {incident.id for incident in machine_incidents(report)}:
        notes.append("put down to the machine")
    return ", ".join(notes + [flag for flag in rows_in_words.flags(row) if flag != "doubtful"])


def change_lists(report: ReleaseReport) -> list[tuple[str, list[Difference]]]:
    """Each heading that has rows, the bad news first."""
    lists = {
        "Largest losses": report.losses,
        "Possible losses that need a rerun": report.doubtful,
        "Largest gains": report.gains,
    }
    return [(heading, rows) for heading, rows in lists.items() if rows]


def case_lists(report: ReleaseReport) -> list[tuple[str, list[CaseEntry]]]:
    """Each heading that has cases. All of a new device's cases are new, so they are not listed."""
    new_devices = {device.device for device in report.devices if device.base is None}
    lists = {
        "Broken": report.broken,
        "Still broken": report.still_broken,
        "Removed, or not measured at the head": report.removed,
        "Mended": report.mended,
        "Added": [row for row in report.added if row.series.device not in new_devices],
    }
    return [(heading, _by_case(rows)) for heading, rows in lists.items() if rows]


def _by_case(rows: Iterable[Difference]) -> list[CaseEntry]:
    entries: dict[int, CaseEntry] = {}
    for row in rows:
        fault = f" ({row.verdict})" if row.verdict in ("wrong", "failed") else ""
        entry = entries.setdefault(row.series.case, CaseEntry(row.series, []))
        entry.places.append(rows_in_words.place(row.series) + fault)
    return list(entries.values())


def code_incidents(report: ReleaseReport) -> list[Incident]:
    """Faults first, and then the largest change."""
    return sorted(filterfalse(_is_of_machine, report.incidents), key=_size, reverse=True)


def machine_incidents(report: ReleaseReport) -> list[Incident]:
    return list(filter(_is_of_machine, report.incidents))


def _size(incident: Incident) -> float:
    if incident.kind in ("wrong_result", "failure"):
        return FAULT_SEVERITY
    return max((size_of(change.ratio or 1) for change in incident.changes), default=0)


def _is_of_machine(incident: Incident) -> bool:
    return incident.cause in ("environment", "machine")


def markdown(report: ReleaseReport, *, simulated: bool) -> str:
    """It has no links, since the readers of release notes may not reach the server."""
    base, head = inline_code(report.base_name), inline_code(report.head_name)
    blocks = [
        f"## Performance of {head} against {base}",
        "**Simulated data.** No real device measured any of this." if simulated else "",
        BACKWARDS if report.backwards else "",
        "" if report.analysed else NOT_ANALYSED,
        *_means(report),
    ]
    for heading, rows in change_lists(report):
        blocks += _changes(heading, rows, report)
    for heading, entries in case_lists(report):
        lines = [
            f"{inline_code(rows_in_words.case(entry.series))} on {prose(entry.where)}"
            for entry in entries
        ]
        blocks += _section(heading, lines)
    stories = [f"{prose(item.summary)} {prose(item.clue or '')}" for item in code_incidents(report)]
    blocks += _section("Incidents", [story.rstrip() for story in stories])
    blocks += _section(
        ENVIRONMENT,
        [f"{inline_code(change.device)}: {prose(effect(change))}." for change in report.environment]
        + [prose(incident.summary) for incident in machine_incidents(report)],
    )
    return "\n\n".join(filter(None, blocks)) + "\n"


def _means(report: ReleaseReport) -> Iterator[str]:
    if not report.devices:
        yield "No device measured either commit."
        return

    def cells(mean: Mean) -> list[str]:
        return [outcome(mean), interval(mean), f"{mean.cases:,}"]

    columns = ["Geometric mean of times and rates", "95% interval", "Cases"]
    yield _table(["Device", *columns], [[code(d.device), *cells(d)] for d in report.devices])
    yield "\n".join(
        f"- {inline_code(d.device)}: {prose(caveat(d))}" for d in report.devices if caveat(d)
    )
    if len(report.suites) > 1:
        rows = [[code(s.suite or "(no suite)"), *cells(s)] for s in report.suites]
        yield _table(["Suite", *columns], rows)


def _changes(heading: str, rows: Sequence[Difference], report: ReleaseReport) -> Iterator[str]:
    incidents = {incident.id: incident for incident in report.incidents}

    def cells(row: Difference) -> list[str]:
        values = [
            "" if value is None else prose(units.show(value, row.series.unit))
            for value in (row.base, row.head)
        ]
        names = [code(rows_in_words.case(row.series)), code(rows_in_words.place(row.series))]
        change = ", ".join(filter(None, [row_change(row), row_note(row, report)]))
        return [*names, *values, change, began(incidents.get(row.incident or 0))]

    def began(incident: Incident | None) -> str:
        if incident is None:
            return ""
        ends = [None if incident.commits == 1 else incident.last_good, incident.first_bad]
        return " to ".join(code(short(end)) for end in ends if end)

    yield f"### {heading}"
    columns = ["Case", "Device", "Before", "After", "Change", "Seen at"]
    yield _table(columns, map(cells, rows[:MOST_CHANGES]))
    yield _more(len(rows) - MOST_CHANGES)


def _section(heading: str, lines: Sequence[str]) -> Iterator[str]:
    if lines:
        yield f"### {heading}"
        yield "\n".join(f"- {line}" for line in lines[:MOST_CASES])
        yield _more(len(lines) - MOST_CASES)


def _more(count: int) -> str:
    return f"And {count:,} more." if count > 0 else ""


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [columns, ["---"] * len(columns), *rows])
