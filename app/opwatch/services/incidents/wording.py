"""Incidents and changes in plain words. A commit is blamed only where there is evidence."""

import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from opwatch.analysis.model import ChangeKind
from opwatch.analysis.ratios import TOO_FAST, is_too_fast, size_of
from opwatch.services.ingest.identity import MODEL
from opwatch_agent.wire.answers import Cause, Change, IncidentKind, State
from opwatch_agent.wire.run import EPOCH_KEYS
from opwatch_agent.wire.text import short
from opwatch_agent.wire.wording import amount, listing

_MOST_NAMES = 3


@dataclass(frozen=True)
class Facts:
    """What a sentence about an incident draws on."""

    kind: IncidentKind
    cause: Cause
    state: State
    # The distinct names of its cases, that of the largest change first.
    names: Sequence[str]
    case_count: int
    # Such as "slower".
    directions: Set[str]
    # The changes with the smallest and the largest ratio, if any has one.
    extremes: Sequence[Change]
    change_kinds: Set[ChangeKind]
    devices: Sequence[str]
    last_good: str | None
    first_bad: str
    commits: int | None
    # Such as "driver 580 → 590".
    environment: Sequence[str]
    gradual: bool = False
    # An imported incident has no changes until analysis has found them again.
    is_analysed: bool = True


def environment_difference(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    keys = [key for key in EPOCH_KEYS if before.get(key) != after.get(key)]
    # An epoch that began before models were recorded has none, though the model may be the same.
    models = before.get(MODEL), after.get(MODEL)
    if models[0] != models[1] and (all(models) or not keys):
        keys.insert(0, MODEL)
    return [f"{key} {before.get(key, 'not given')} → {after.get(key, 'not given')}" for key in keys]


def sentence(facts: Facts) -> str:
    # A case's name keeps its spelling at the start of a sentence, but "the build" is no name.
    text = re.sub("^the ", "The ", _sentence(facts))
    if any(is_too_fast(change.series, change.ratio) for change in facts.extremes):
        return f"{text} {TOO_FAST.capitalize()}."
    return text


def _sentence(facts: Facts) -> str:
    on = f"on {listing(facts.devices, 'device')}"
    if not facts.names:
        fate = "no longer shows in the results" if facts.is_analysed else "is not analysed yet"
        return f"A change {on} {_place(facts)} {fate}."
    cases = _cases(facts.names, facts.case_count)
    past_tense, infinitive = _verbs(facts)
    if facts.state == "noise":
        seeming = f"be {infinitive}" if facts.kind in ("regression", "improvement") else infinitive
        return f"{cases} seemed to {seeming} {on} {_place(facts)}, but that was judged to be noise."
    if facts.last_good is None:
        unknown = "The start is unknown: no good commit has been measured."
        return f"{cases} {past_tense} {on} {_place(facts)}. {unknown}"
    if facts.gradual:
        is_outside = facts.cause in ("environment", "machine")
        blame = f"The {facts.cause} is the cause." if is_outside else "No one commit is to blame."
        return f"{cases} gradually {past_tense} {on} {_place(facts)}. {blame}"
    if facts.cause == "commit" and facts.kind != "unstable":
        return f"{_culprit(facts)} made {cases} {infinitive} {on}."
    fact = f"{cases} {past_tense} {on} {_place(facts)}"
    if facts.cause == "environment" and facts.environment:
        return f"{fact}, when the environment changed: {', '.join(facts.environment)}."
    if facts.cause in ("environment", "machine"):
        return f"{fact}, because of the {facts.cause} and not the code."
    return f"{fact}."


def _cases(names: Sequence[str], count: int) -> str:
    """Their names, and their number where names alone would understate it."""
    if count == len(names) or count <= _MOST_NAMES:
        return listing(names, "case", _MOST_NAMES)
    named = names if len(names) <= _MOST_NAMES else [*names[: _MOST_NAMES - 1], "others"]
    return f"{count:,} cases of {listing(named, 'case', _MOST_NAMES)}"


def _verbs(facts: Facts) -> tuple[str, str]:
    """What the cases did, and what a commit made them do."""
    match facts.kind:
        case "wrong_result":
            return "began to give wrong results", "give wrong results"
        case "failure":
            return "began to fail", "fail"
        case "unstable" if facts.change_kinds == {"failure"}:
            return "began to fail on and off", "fail on and off"
        case "unstable" if facts.change_kinds <= {"failure", "wrong_result"}:
            return "began to give wrong results on and off", "give wrong results on and off"
        case "unstable":
            return "began to flip between levels", "flip between levels"
    words = set(facts.directions)
    # Times and sizes in one incident have only the general word in common.
    word = words.pop() if len(words) == 1 else "worse" if facts.kind == "regression" else "better"
    if ratios := [(change.ratio, change.series) for change in facts.extremes if change.ratio]:
        least, most = amount(*ratios[0]), amount(*ratios[-1])
        is_wide = size_of(ratios[-1][0]) > 2 * size_of(ratios[0][0])
        # The largest amounts are only bounded from below, as in "over 1,000,000×".
        is_wide = is_wide and most[0].isdigit()
        size = most if least == most else f"up to {most}" if is_wide else f"{least} to {most}"
        word = f"{size} {word}"
    return f"became {word}", word


def _culprit(facts: Facts) -> str:
    if facts.last_good is None or facts.commits == 1:
        return short(facts.first_bad)
    return f"One of {_count(facts)} in {short(facts.last_good)}..{short(facts.first_bad)}"


def _place(facts: Facts) -> str:
    if facts.last_good is None:
        return f"at or before {short(facts.first_bad)}"
    if facts.gradual:
        return f"over {_count(facts)} from {short(facts.last_good)} to {short(facts.first_bad)}"
    if facts.commits == 1:
        return f"at {short(facts.first_bad)}"
    return f"between {short(facts.last_good)} and {short(facts.first_bad)} ({_count(facts)})"


def _count(facts: Facts) -> str:
    return "an unknown number of commits" if facts.commits is None else f"{facts.commits:,} commits"
