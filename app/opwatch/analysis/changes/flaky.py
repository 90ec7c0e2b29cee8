"""Finding where a case fails, or is wrong, on and off: one fault that no one commit explains."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from opwatch.analysis.model import Change, Outcome

SPELLS = 3
"""This many brief spells of one fault make a series unstable."""
LONGEST_SPELL = 6
"""A fault that lasts more points than this is an incident of its own."""
CALM = 50
"""An unstable series has recovered once it has been sound for this many points."""


class _Spell(NamedTuple):
    change_index: int
    start: int
    # The position of the next point that did not have the fault, if there is one.
    end: int | None


def flaky_outcomes(changes: Sequence[Change], newest: int) -> dict[int, Outcome]:
    """By index, the outcomes of the faults that come and go. `newest` is the last point's place."""
    faults = [(index, change) for index, change in enumerate(changes) if change.after is None]
    gaps = [change.first_bad - change.last_good for _, change in faults if change.last_good]
    if len(gaps) < SPELLS:
        return {}
    # How many commits lie between the series' points.
    spacing = max(median(gaps), 1)
    ends = [*(change.position for _, change in faults[1:]), None]
    outcomes = {}
    for kind in ("wrong_result", "failure"):
        spells = [
            _Spell(index, change.position, end)
            for (index, change), end in zip(faults, ends, strict=True)
            if change.kind == kind
            and (end or newest + spacing) - change.position <= LONGEST_SPELL * spacing
        ]
        for first, *others in _chains(spells, CALM * spacing):
            end = others[-1].end
            is_over = end is not None and newest - end >= CALM * spacing
            outcomes[first.change_index] = (
                Outcome("unstable", 0.0, end) if is_over else Outcome("unstable")
            )
            outcomes |= {spell.change_index: Outcome(None) for spell in others}
    return outcomes


def _chains(spells: Sequence[_Spell], longest_calm: float) -> list[list[_Spell]]:
    chains: list[list[_Spell]] = []
    for spell in spells:
        if not chains or spell.start - (chains[-1][-1].end or spell.start) > longest_calm:
            chains.append([])
        chains[-1].append(spell)
    return [chain for chain in chains if len(chain) >= SPELLS]
