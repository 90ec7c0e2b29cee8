"""What became of each change in a series: whether it was undone, or is one flip among many."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from opwatch.analysis.changes.heads import Head
from opwatch.analysis.model import Change, Outcome, Rule

RESIDUE = 0.15
"""A change has recovered when no more than this share of it is left, or only noise."""
LARGEST_RESIDUE = math.log(1.1)
"""However large a change was, it has not recovered while the series is 10% off its old level."""
FLIPS = 5
"""This many changes between the same two levels make a series unstable."""
FLIP_GAP = 100
"""Flips lie no more than this many commits apart."""
FLIP_PRELUDE = 10
"""A level that held this many times longer than the flips after it is not one of them."""
FLIP_LIKENESS = 1.5
"""Flips differ in size by no more than this factor."""
WOBBLE = 0.05
"""The head's level takes nothing from a change until it has given back this share of it."""


@dataclass
class _Move:
    """A change of level and what is left of it. Sizes are positive, on the series' scale."""

    change: Change
    size: float
    # Halfway between its two levels.
    middle: float
    noise: float
    left: float
    is_relative: bool
    opens: bool = True
    unstable: bool = False
    # The position of the last of the flips that an unstable move begins.
    last_flip: int = 0
    recovered_at: int | None = None

    @property
    def is_environment(self) -> bool:
        return self.change.epoch != self.change.epoch_before

    @property
    def residue(self) -> float:
        share = min(RESIDUE * self.size, LARGEST_RESIDUE if self.is_relative else math.inf)
        return min(max(share, 2 * self.noise), self.size / 2)

    def left_at(self, level: float) -> float:
        """How far a level lies from the one before this move, in the move's direction."""
        before, after = self.change.before or 0.0, self.change.after or 0.0
        if not self.is_relative:
            distance = level - before
        else:
            distance = math.log(level) - math.log(before) if level > 0 else -math.inf
        return distance if after > before else -distance


def match_recoveries(
    changes: Sequence[Change], head: Head | None = None, rule: Rule | None = None
) -> list[Outcome]:
    """One outcome for each of a series' changes, which are all given, in order."""
    moves = _moves(changes)
    _mark_flips([move for move in moves.values() if not move.change.gradual])
    for move in moves.values():
        # A step that does not matter is no change at all, but a drift's total is known only here.
        if rule and move.change.gradual:
            move.opens = rule.matters(move.change.before or 0, move.change.after or 0)
    standing: list[_Move] = []
    for move in moves.values():
        if move.opens and not move.unstable:
            opposites = [other for other in standing if other.change.kind != move.change.kind]
            _undo(move, opposites)
            _end_those_passed(move, opposites)
            standing = [other for other in (*standing, move) if other.opens and other.left]
    if head and head.level is not None:
        for move in standing:
            if move.change.epoch == head.epoch:
                _read_from_head(move, head.level, is_alone=len(standing) == 1)

    outcomes = []
    repaired_at = None
    for index, change in reversed(list(enumerate(changes))):
        if change.kind == "repair":
            repaired_at = change.position
            outcomes.append(Outcome(None))
        elif index not in moves:
            outcomes.append(Outcome(change.kind, float(repaired_at is None), repaired_at))
        elif (move := moves[index]).unstable:
            outcomes.append(Outcome("unstable", float(_still_flips(move, head))))
        else:
            kind = change.kind if move.opens else None
            outcomes.append(Outcome(kind, move.left / move.size, move.recovered_at))
    return outcomes[::-1]


def _moves(changes: Sequence[Change]) -> dict[int, _Move]:
    """The changes of level by index, as ratios if every level is positive."""
    levels = {
        index: (change.before, change.after)
        for index, change in enumerate(changes)
        if change.before is not None and change.after is not None and change.before != change.after
    }
    relative = all(min(pair) > 0 for pair in levels.values())
    moves = {}
    for index, (before, after) in levels.items():
        noise = changes[index].noise or 0.0
        size, middle = abs(after - before), (before + after) / 2
        if relative:
            size, noise = math.log1p(size / min(before, after)), noise / max(before, after)
            middle = (math.log(before) + math.log(after)) / 2
        moves[index] = _Move(changes[index], size, middle, noise, size, relative)
    return moves


def _mark_flips(moves: list[_Move]) -> None:
    chains: list[list[_Move]] = []
    live: list[list[_Move]] = []
    for move in moves:
        live = [c for c in live if move.change.position - c[-1].change.position <= FLIP_GAP]
        chain = max((c for c in live if _continues(c, move)), key=len, default=None)
        if chain is None:
            chain = []
            chains.append(chain)
            live.append(chain)
        chain.append(move)
    for chain in chains:
        gaps = [later.change.position - move.change.position for move, later in pairwise(chain)]
        if len(chain) > FLIPS and gaps[0] > FLIP_PRELUDE * max(median(gaps), 1):
            del chain[0]
        if len(chain) >= FLIPS:
            chain[0].unstable, chain[0].last_flip = True, chain[-1].change.position
            for move in chain[1:]:
                move.opens = False


def _continues(chain: list[_Move], move: _Move) -> bool:
    """Whether a move is between the same two levels. The way back may be too brief to find."""
    last = chain[-1]
    smaller, larger = sorted([last.size, move.size])
    return larger <= FLIP_LIKENESS * smaller and abs(move.middle - last.middle) < smaller / 3


def _undo(move: _Move, opposites: list[_Move]) -> None:
    """Set a move against earlier ones the other way: one of its own size, else newest first."""
    twin = next((m for m in reversed(opposites) if abs(m.left - move.size) <= m.residue), None)
    # A faster driver does not mend a slow commit, unless it gives back just what was lost.
    targets = [twin] if twin else [m for m in opposites if m.is_environment == move.is_environment]
    spare = move.size
    for target in reversed(targets):
        taken = min(spare, target.left)
        spare -= taken
        if target.left - taken <= target.residue:
            target.left = 0.0
            if target.change.kind == "regression":
                target.recovered_at = move.change.position
        else:
            target.left -= taken
        if twin or spare <= move.residue:
            move.opens = move.change.kind == "regression"
            return


def _end_those_passed(move: _Move, opposites: list[_Move]) -> None:
    """A move back to where an earlier one began ends it, though slow drift did part of the work."""
    for target in opposites:
        is_comparable = not move.is_environment and target.change.epoch == move.change.epoch
        if (
            is_comparable
            and target.left
            and target.left_at(move.change.after or 0) <= target.residue
        ):
            target.left = 0.0
            if target.change.kind == "regression":
                target.recovered_at = move.change.position


def _read_from_head(move: _Move, head_level: float, *, is_alone: bool) -> None:
    """No more of a move is left than the head's level shows, whatever steps were found since.

    Nor is less left of one that was partly undone, if no other move could account for that level.
    """
    left = move.left_at(head_level)
    if left <= move.residue:
        move.left = 0.0
    elif left < move.left - WOBBLE * move.size:
        move.left = left
    elif is_alone and move.left < move.size:
        move.left = min(left, move.size)


def _still_flips(move: _Move, head: Head | None) -> bool:
    """Flipping is over once the series has long kept to the better of its two levels."""
    if not head or head.level is None or head.tried[-1] - move.last_flip <= FLIP_GAP:
        return True
    is_at_second_level = move.left_at(head.level) > move.size / 2
    return is_at_second_level == (move.change.kind == "regression")
