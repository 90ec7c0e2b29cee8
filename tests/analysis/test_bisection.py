"""Bisections of simulated commits, with seeded noise."""

import random
from dataclasses import dataclass
from statistics import mean, stdev

import pytest

from opwatch.analysis.bisect.bisection import MOST_PASSED_OVER, Decision, decide
from opwatch.analysis.bisect.trials import MOST_RUNS, ROUNDS, Symptom, Trial, repetition

LAST = 64


@dataclass
class Search:
    answer: Decision
    trials: list[Trial]

    @property
    def builds(self):
        """Both ends count, though a lab has built them already."""
        return len({trial.position for trial in self.trials})

    def blames(self, culprit):
        return (self.answer.outcome, self.answer.spans) == ("culprit", [(culprit - 1, culprit)])


def bisect(symptom, run, broken=(), last=LAST):
    """`run(position, step)` gives one value."""
    trials = []
    for step in range(1000):
        decision = decide(symptom, last, trials)
        if decision.outcome:
            return Search(decision, trials)
        trials += [
            Trial(step, position, None if position in broken else run(position, step))
            for _ in range(decision.rounds)
            for position in decision.measure
        ]
    raise AssertionError("the bisection never ended")


def level(rng, size):
    """What 30 points of history and a few after the step say about it, with a noise of 1."""
    return Symptom("level", size + rng.gauss(0, 0.5), stdev(rng.gauss(0, 1) for _ in range(30)))


def noisy(rng, steps):
    return lambda position, _: (
        100 + sum(size for at, size in steps.items() if position >= at) + rng.gauss(0, 1)
    )


def simulate(count, attempt):
    """How many of the attempts blamed the right commit, and their average number of builds."""
    rng = random.Random(7)
    culprits = [rng.randint(1, LAST) for _ in range(count)]
    searches = [attempt(rng, culprit) for culprit in culprits]
    right = sum(map(Search.blames, searches, culprits))
    return right / count, mean(search.builds for search in searches)


@pytest.mark.parametrize("size", [3, -3])
@pytest.mark.slow
def test_a_step_of_three_times_the_noise_is_found_98_times_in_100_within_9_builds(size):
    right, builds = simulate(500, lambda rng, at: bisect(level(rng, size), noisy(rng, {at: size})))
    assert right >= 0.98
    assert builds <= 9


def test_a_machine_that_drifts_between_steps_does_not_mislead():
    def attempt(rng, culprit):
        drift, run = [rng.gauss(0, 10) for _ in range(100)], noisy(rng, {culprit: 3})
        return bisect(level(rng, 3), lambda position, step: run(position, step) + drift[step])

    assert simulate(100, attempt)[0] >= 0.97


def test_a_rerun_overturns_the_wrong_turn_that_an_outlier_caused():
    def attempt(rng, culprit):
        run = noisy(rng, {culprit: 30})
        return bisect(level(rng, 30), lambda *at: run(*at) + 60 * (rng.random() < 0.05))

    assert simulate(200, attempt)[0] >= 0.95


def test_each_candidate_is_measured_in_one_step_with_both_ends():
    rng = random.Random(1)
    trials = bisect(level(rng, 3), noisy(rng, {40: 3})).trials
    for step in {trial.step for trial in trials}:
        assert {0, LAST} <= {trial.position for trial in trials if trial.step == step}


def test_values_without_noise_take_one_build_for_each_halving():
    search = bisect(Symptom("level", 8, 0), lambda position, _: -4 + 8 * (position >= 23))
    assert search.blames(23)
    assert search.builds == 2 + 6


@pytest.mark.parametrize("broken", [{32}, {16, 32, 48}, set(range(20, 45))])
@pytest.mark.parametrize("culprit", [10, 55])
def test_it_steps_round_commits_that_do_not_build(broken, culprit):
    rng = random.Random(2)
    search = bisect(level(rng, 6), noisy(rng, {culprit: 6}), broken)
    assert search.blames(culprit)
    assert search.builds <= 12


def test_a_culprit_beside_a_broken_commit_stays_a_range():
    rng = random.Random(3)
    answer = bisect(level(rng, 6), noisy(rng, {21: 6}), broken={19, 20}).answer
    assert (answer.outcome, answer.spans) == ("range", [(18, 21)])


def test_a_long_broken_stretch_is_not_built_commit_by_commit():
    rng = random.Random(4)
    search = bisect(level(rng, 6), noisy(rng, {30: 6}), broken=set(range(1, LAST)))
    assert (search.answer.outcome, search.answer.spans) == ("range", [(0, LAST)])
    assert search.builds == 2 + MOST_PASSED_OVER


@pytest.mark.parametrize(("first", "second"), [(10, 50), (5, 6), (40, 64)])
def test_two_culprits_are_both_named(first, second):
    rng = random.Random(5)
    answer = bisect(level(rng, 20), noisy(rng, {first: 8, second: 12})).answer
    assert answer.outcome == "two_culprits"
    assert answer.spans == [(first - 1, first), (second - 1, second)]


def test_a_slowdown_that_crept_in_is_blamed_on_no_single_commit():
    rng = random.Random(6)
    answer = bisect(level(rng, 64), noisy(rng, dict.fromkeys(range(1, LAST + 1), 1))).answer
    assert answer.outcome == "range"


def test_ends_that_no_longer_differ_stop_it_before_any_other_build():
    rng = random.Random(8)
    search = bisect(level(rng, 5), noisy(rng, {}))
    assert (search.answer.outcome, search.builds) == ("not_repeated", 2)


@pytest.mark.parametrize(("rate", "share"), [(1, 1), (0.5, 0.95)])
def test_a_wrong_result_is_found_even_if_it_comes_and_goes(rate, share):
    def attempt(rng, culprit):
        return bisect(Symptom("fault"), lambda at, _: float(at >= culprit and rng.random() < rate))

    assert simulate(100, attempt)[0] >= share


def test_the_commit_that_broke_the_build_is_found_with_one_try_at_each():
    search = bisect(Symptom("build"), lambda position, _: float(position >= 41))
    assert search.blames(41)
    assert len(search.trials) == 2 + 6


def confirm(symptom, run):
    trials = []
    for step in range(MOST_RUNS // ROUNDS):
        trials += [Trial(step, end, run(end, step)) for _ in range(ROUNDS) for end in (0, 1)]
        if (verdict := repetition(symptom, 1, trials)) != "unsure":
            break
    return verdict


@pytest.mark.parametrize(("real", "verdict"), [(3, "repeated"), (0, "not_repeated")])
def test_a_rerun_tells_a_step_from_an_outlier_that_looked_the_same(real, verdict):
    rng = random.Random(9)
    verdicts = [confirm(level(rng, 5), noisy(rng, {1: real})) for _ in range(500)]
    assert verdicts.count(verdict) >= 490


def test_a_change_too_small_to_see_in_reruns_is_seldom_called_noise():
    rng = random.Random(10)
    verdicts = [confirm(Symptom("level", 1, 1), noisy(rng, {1: 1})) for _ in range(200)]
    assert verdicts.count("not_repeated") <= 2
