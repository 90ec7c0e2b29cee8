"""Grouping faults that have no good commit before them.

A watch measures history newest first, so such a fault's first bad commit keeps moving back, at
its own pace on each device. That commit says nothing about which faults belong together. They
group by what they have in common instead: a case or a device, over the same commits.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

from opwatch.analysis.changes import grouping
from opwatch.analysis.changes.grouping import Group, Span


@dataclass(frozen=True)
class Fault:
    """What is known of a wrong or failed series, beside its span."""

    case: Hashable
    device: int
    first_bad: int
    repaired_at: int | None = None
    # For one with no good commit: the newest earlier commit at which its bench ran without it.
    absent_at: int | None = None

    def overlaps(self, other: "Fault") -> bool:
        """Whether there is a commit at which both stand."""
        later = max(self.first_bad, other.first_bad)
        return all(end is None or later < end for end in (self.repaired_at, other.repaired_at))


def group(spans: Sequence[Span], faults: Mapping[int, Fault]) -> list[Group]:
    """`grouping.group`, with a place for the faults whose start is unknown. `faults` is by span."""
    without_good = {span.id for span in spans if span.last_good is None and span.id in faults}
    unknown = {key for key in without_good if faults[key].absent_at is None}
    # A case that is new cannot have broken before it was added.
    bounded = [
        replace(span, last_good=faults[span.id].absent_at) if span.id in without_good else span
        for span in spans
        if span.id not in unknown
    ]
    groups = grouping.group(bounded)
    unplaced = []
    for span in sorted((span for span in spans if span.id in unknown), key=attrgetter("first_bad")):
        homes = (index for index, known in enumerate(groups) if _explains(known, span, faults))
        if (index := max(homes, default=None)) is None:
            unplaced.append(span)
        else:
            groups[index] = _with(groups[index], span.first_bad, (span.id,))
    groups = [
        replace(known, last_good=None) if without_good.issuperset(known.members) else known
        for known in groups
    ]
    return sorted(groups + _link(unplaced, faults), key=attrgetter("first_bad", "kind", "cause"))


def _explains(known: Group, span: Span, faults: Mapping[int, Fault]) -> bool:
    """Whether a group whose start is known is the breakage that this span has not yet traced."""
    if known.kind != span.kind or known.cause == "environment":
        return False
    if known.last_good is not None and span.first_bad <= known.last_good:
        return False
    fault = faults[span.id]
    return any(
        (other.case == fault.case and other.overlaps(fault))
        # One bench of a watch reaches the last good commit a moment before the next does.
        or (other.device, other.first_bad) == (fault.device, fault.first_bad)
        for other in filter(None, map(faults.get, known.members))
    )


def _link(spans: Sequence[Span], faults: Mapping[int, Fault]) -> list[Group]:
    """Group spans, oldest first, with those of their case or their device that still stand."""
    groups: list[Group] = []
    for span in spans:
        fault = faults[span.id]
        joined = Group(span.kind, span.cause, None, span.first_bad, (span.id,))
        for earlier in list(groups):
            if earlier.kind == span.kind and any(
                (other.case == fault.case or other.device == fault.device) and other.overlaps(fault)
                for other in map(faults.__getitem__, earlier.members)
            ):
                groups.remove(earlier)
                joined = _with(earlier, joined.first_bad, joined.members)
        groups.append(joined)
    return groups


def _with(known: Group, first_bad: int, members: tuple[int, ...]) -> Group:
    together = tuple(sorted(known.members + members))
    return replace(known, first_bad=min(known.first_bad, first_bad), members=together)
