"""What the past says to expect of each series' next point: a level, its noise and its outliers.

Everything here is in costs (see `Scale`), and works on all the series of a device at once.
"""

import math
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from opwatch.analysis.verdicts.arrays import (
    Floats,
    Ints,
    by_commit,
    count,
    quantile,
    rolling_median,
)
from opwatch.analysis.verdicts.histories import LEAST_HISTORY as LEAST_HISTORY
from opwatch.analysis.verdicts.histories import ROUNDING, Histories
from opwatch_agent.wire.answers import Basis

BASELINE = 30
"""The most points that make a level."""
ENOUGH_HISTORY = 8
"""How many points borrowed noise is worth, and how many series it takes to lend it."""
STANDS_OFF = 3.0
"""A value this many times the noise from a level is not at that level."""
OUTLIER = 4.0
"""A point this many times the noise from its level is no part of the noise."""
OUTLIER_ALLOWANCE = math.log(1.2)
"""The most that is allowed for outliers beyond those that a series has shown more than once."""
STALL = math.log(3)
"""A run or a sample that is this far from the others has stalled, and shows nothing of the next."""
SENSITIVITY = 2.0
"""Kernels feel a slow machine unequally: some move this many times as far as the median."""
RARE = 0.05
"""The share of a device's series, or of its commits, that the borrowed figures leave out."""
LEAST_NOISE = 0.015
"""Samples, reruns and other series may understate a series' noise, so they give at least this."""
ASSUMED_NOISE = 0.065
"""The noise of a series about which nothing is known."""
LARGEST_TICK = 0.075
"""In a mostly constant series, a smallest deviation up to this share is the timer's tick."""
DETERMINISTIC = 20
"""With fewer equal points than this, a timer's tick may just not have shown yet."""


class Baseline(NamedTuple):
    """What one series is judged by. Distances are positive, and pairs are (better, worse)."""

    level: float
    # How many of the newest points make the level.
    points: int
    noise: float
    basis: Basis
    # The distance that noise does not reach, if the level and the head were known exactly.
    reach: float
    # The same once the move that the whole run has in common is taken out.
    own_reach: float
    # How far an outlier may lie from the level.
    outliers: tuple[float, float]
    # How much worse than the level a single run may be, going by the last few commits.
    recent: float
    # Whether taking out the common move makes the series quieter.
    follows_run: bool


class Baselines(NamedTuple):
    """The fields of `Baseline`, each with a row for every series."""

    level: Floats
    points: Ints
    noise: Floats
    basis: NDArray[np.str_]
    reach: Floats
    own_reach: Floats
    outliers: Floats
    recent: Floats
    follows_run: NDArray[np.bool_]

    def series(self, row: int) -> Baseline:
        level, points, noise, basis, reach, own_reach, outliers, recent, follows_run = self
        return Baseline(
            level.item(row),
            points.item(row),
            noise.item(row),
            cast(Basis, basis.item(row)),
            reach.item(row),
            own_reach.item(row),
            (outliers.item(row, 0), outliers.item(row, 1)),
            recent.item(row),
            follows_run.item(row),
        )

    def from_row(self, start: int) -> "Baselines":
        return Baselines._make(column[start:] for column in self)


def measure(
    histories: Histories, chance: float, *, are_siblings: bool
) -> tuple[Baselines, Histories | None]:
    """The baselines that noise passes with this `chance`. Siblings lend each other evidence.

    With enough siblings, it also gives each commit's median series, as a distance from its level.
    """
    costs = histories.costs
    are_siblings = are_siblings and len(costs) >= ENOUGH_HISTORY
    levels, lengths = _levels(costs)
    in_level = np.arange(costs.shape[1], 0, -1) <= lengths[:, None]
    from_level = costs - levels[:, None]
    residuals = np.where(in_level, from_level, costs - rolling_median(costs, LEAST_HISTORY))

    noise, freedom = _noise(residuals)
    own_noise, common, run = noise, np.zeros_like(costs), None
    if are_siblings:
        common = _common_moves(residuals, histories.positions)
        own_noise = np.minimum(noise, _noise(residuals - common)[0])
        run = _median_series(from_level, histories.positions)
    follows_run = own_noise < noise

    noise, basis, reach, own_reach = _reaches(
        histories, noise, own_noise, freedom, chance, are_siblings=are_siblings
    )

    # What a rerun repeated, or the whole run shared, was no outlier of this series.
    single = np.where(histories.is_rerun, np.nan, residuals)
    excesses = (sign * single - (sign * SENSITIVITY * common).clip(0) for sign in (-1, 1))
    outliers = np.column_stack(
        [_outliers(excess, own_noise, are_siblings=are_siblings) for excess in excesses]
    )
    recent = _record((from_level - common.clip(0))[:, -LEAST_HISTORY:], STALL)
    recent += (STANDS_OFF * own_noise).clip(0, OUTLIER_ALLOWANCE)
    recent[histories.is_rerun[:, -1]] = 0

    columns = levels, lengths, noise, basis, reach, own_reach, outliers, recent, follows_run
    return Baselines(*columns), run


def _reaches(
    histories: Histories,
    noise: Floats,
    own_noise: Floats,
    freedom: Ints,
    chance: float,
    *,
    are_siblings: bool,
) -> tuple[Floats, NDArray[np.str_], Floats, Floats]:
    """The noise, its basis and both reaches, with whatever a short history has to borrow."""
    lengths, has_samples = count(histories.costs), ~np.isnan(histories.sample_noise)
    # Borrowed noise is better than that of a few points, but assumed noise is not.
    is_short = lengths < np.where(has_samples | are_siblings, ENOUGH_HISTORY, LEAST_HISTORY)
    by_reruns = is_short & (histories.rerun_freedom + 1 >= LEAST_HISTORY)
    noise = np.where(by_reruns, np.maximum(noise, histories.rerun_noise).clip(LEAST_NOISE), noise)
    freedom = np.where(by_reruns, histories.rerun_freedom, freedom)
    is_known = ~is_short | by_reruns

    siblings = noise[(freedom > 0) & are_siblings]
    has_siblings = len(siblings) >= ENOUGH_HISTORY
    by_siblings = quantile(siblings, 1 - RARE) if has_siblings else np.nan
    # Stalled samples widen the spread without limit, but hardly move the median that is judged.
    borrowed = np.fmax(histories.sample_noise.clip(0, STALL / OUTLIER), by_siblings)
    borrowed = np.nan_to_num(borrowed, nan=ASSUMED_NOISE).clip(LEAST_NOISE)

    both = np.array([noise, np.where(is_short, noise, own_noise)])
    tick = np.where((noise <= ROUNDING) & (lengths < DETERMINISTIC), LARGEST_TICK, 0)
    reach, own_reach = np.maximum(_reach(both, freedom, is_known, borrowed, chance), tick)
    basis = np.select(
        [is_known, has_samples, has_siblings], ["history", "samples", "history"], "none"
    )
    return np.where(is_known, noise, np.maximum(noise, borrowed)), basis, reach, own_reach


def _levels(costs: Floats) -> tuple[Floats, Ints]:
    """The median of each series' points since its last step, and their number."""
    noise = np.nan_to_num(_noise(np.diff(costs, prepend=np.nan))[0]) / math.sqrt(2)
    newest = costs[:, -BASELINE:].copy()
    columns = np.arange(newest.shape[1])
    stepping = np.flatnonzero(count(newest) > 2)
    while len(stepping):
        last_before, evidence = _best_cut(newest[stepping])
        is_step = evidence > OUTLIER * noise[stepping]
        stepping = stepping[is_step]
        newest[stepping] = np.where(columns <= last_before[is_step, None], np.nan, newest[stepping])
        stepping = stepping[count(newest[stepping]) > 2]
    return quantile(newest), count(newest)


def _best_cut(costs: Floats) -> tuple[Ints, Floats]:
    """The column after which each row differs most in its mean, and by how many standard errors.

    The standard errors are those of a noise of 1. Single outliers are smoothed away first.
    """
    costs = costs - quantile(costs)[:, None]
    smoothed = rolling_median(costs, 1)
    # The newest point has one neighbour only, so the level of the whole row is the other.
    smoothed[:, -1] = costs[:, -1].clip(costs[:, -2].clip(None, 0), costs[:, -2].clip(0))
    sums, before = np.nancumsum(smoothed, axis=1), np.cumsum(~np.isnan(costs), axis=1)
    total = before[:, -1:]
    weights = before * (total - before) / total
    excess = np.abs(sums - before * sums[:, -1:] / total)
    evidence = np.where(weights > 0, excess / np.sqrt(weights.clip(ROUNDING)), 0)
    return evidence.argmax(axis=1), evidence.max(axis=1)


def _noise(residuals: Floats) -> tuple[Floats, Ints]:
    """The standard deviation without the outliers, and its degrees of freedom."""
    sizes = np.abs(residuals)
    # Three quarters of Gaussian noise lie within 1.15 standard deviations.
    rough = quantile(sizes, 0.75) / 1.15
    is_kept = sizes <= OUTLIER * rough[:, None]
    freedom = (is_kept.sum(axis=1) - 1).clip(0)
    noise = np.sqrt(np.where(is_kept, sizes**2, 0).sum(axis=1) / freedom.clip(1))
    tick = np.where(sizes > ROUNDING, sizes, np.inf).min(axis=1)
    noise = np.where((noise <= ROUNDING) & (tick <= LARGEST_TICK), tick / STANDS_OFF, noise)
    return noise.clip(ROUNDING), freedom


def _common_moves(residuals: Floats, positions: Ints) -> Floats:
    """For each point, how far the median series of its commit was from its level."""
    aligned, commits = by_commit(residuals, positions, residuals.shape[1])
    moves = np.where(count(aligned) >= ENOUGH_HISTORY, quantile(aligned), 0)
    return np.where(positions >= commits[0], moves[commits.searchsorted(positions)], 0)


def _median_series(from_level: Floats, positions: Ints) -> Histories | None:
    aligned, commits = by_commit(from_level, positions, from_level.shape[1])
    is_shared = count(aligned) >= ENOUGH_HISTORY
    if is_shared.sum() < LEAST_HISTORY:
        return None
    return Histories.of_costs(quantile(aligned[is_shared])[None], commits[is_shared][None])


def _reach(
    noise: Floats, freedom: Ints, is_known: NDArray[np.bool_], borrowed: Floats, chance: float
) -> Floats:
    """The distance that Gaussian noise passes with this chance.

    A few points leave much doubt about the noise, and so give a very wide limit. Borrowed noise
    removes most of that doubt, but must not widen the limit of a series that is known to be quiet.
    """
    # SciPy is slow to import, and most commands judge nothing.
    from scipy.special import ndtri, stdtrit

    distinct, index = np.unique(freedom, return_inverse=True)
    alone, helped = -stdtrit([distinct.clip(1), distinct + ENOUGH_HISTORY], chance)[:, index]
    with_help = np.maximum(helped * noise, -ndtri(chance) * borrowed)
    reach: Floats = np.where(is_known, np.minimum(alone * noise, with_help), with_help)
    return reach


def _record(residuals: Floats, lead: float) -> Floats:
    """Each series' largest residual, but at most `lead` above both its level and the runner-up.

    One freak run must not blind a series to every slowdown for as long as it is remembered.
    """
    ordered = np.sort(np.nan_to_num(residuals, nan=-np.inf))
    second = ordered[:, -2].clip(0) if ordered.shape[1] > 1 else 0
    records: Floats = np.minimum(ordered[:, -1], second + lead)
    return records


def _outliers(residuals: Floats, noise: Floats, *, are_siblings: bool) -> Floats:
    """How far above its level each series' next outlier may lie."""
    records = _record(residuals, OUTLIER_ALLOWANCE).clip(0)
    has_outlier = records > STANDS_OFF * noise
    # Records keep being broken: a small one may double, and a large one grow by half. A series
    # without siblings has nothing else to go by, so it gets the wider allowance throughout.
    growth = (records / 2 if are_siblings else records).clip(0, OUTLIER_ALLOWANCE)
    outliers: Floats = has_outlier * (records + growth)
    if are_siblings:
        # Siblings show how far a first outlier may go, in units of each series' own noise.
        rank = min(1 + int(RARE * np.median(count(residuals))), len(records) - 1)
        first = (np.sort(records / noise)[-1 - rank] * noise).clip(0, OUTLIER_ALLOWANCE + noise)
        doubled = (has_outlier * 2 * records).clip(0, OUTLIER_ALLOWANCE)
        outliers = np.maximum.reduce([outliers, first, doubled])
    return outliers
