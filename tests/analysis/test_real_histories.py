"""What the analysis must find, and must not, in the public histories of CUDA.jl and Metal.jl."""

from functools import cache

import pytest

from benchmarks import planted, real_histories
from support import needs

pytestmark = pytest.mark.slow


@cache
def history(name):
    return real_histories.load(
        needs.sample_data("formats", "github-action-benchmark", f"{name}-jl.data.js")
    )


@pytest.fixture(scope="module")
def incidents():
    return real_histories.incidents(history("cuda"))


@pytest.fixture
def regressions(incidents):
    return [incident for incident in incidents if incident.group.kind == "regression"]


def position(sha):
    return [commit[:7] for commit in history("cuda").commits].index(sha)


def test_cuda_jl_has_at_most_40_regressions(regressions):
    assert 15 <= len(regressions) <= 40


def test_broadcast_became_twice_as_slow_at_6221589(regressions):
    at = position("6221589")
    [incident] = [i for i in regressions if (i.group.last_good, i.group.first_bad) == (at - 1, at)]
    ratios = {series.name: change.after / change.before for series, change in incident.changes}
    assert ratios["array/broadcast"] == pytest.approx(2, rel=0.15)


def test_the_steps_at_a_typo_fix_are_one_incident_that_does_not_blame_it(incidents):
    at = position("668b79c")
    nearby = [i for i in incidents if abs(i.group.first_bad - at) <= 2]
    [incident] = [i for i in nearby if i.group.kind != "improvement"]
    assert (incident.group.last_good, incident.group.first_bad) == (at - 1, at)
    assert len(incident.changes) >= 12
    assert incident.group.cause == "unknown"


def test_the_latencies_that_flip_from_run_to_run_are_one_unstable_incident(incidents):
    [incident] = [
        i
        for i in incidents
        if i.group.first_bad == position("95916eb") and i.group.kind == "unstable"
    ]
    assert {"latency/import", "latency/ttfp"} <= {series.name for series, _ in incident.changes}


@pytest.mark.parametrize("name", ["cuda", "metal"])
def test_the_gate_seldom_fails_in_vain_and_still_catches_most_regressions(name):
    replay = real_histories.replay(history(name), real_histories.gate_fails)
    assert len(replay.failed_in_vain) <= 0.05 * len(history(name).commits)
    assert len(replay.caught) > len(replay.lasting) / 2


def test_planted_doublings_fail_the_gate_or_are_doubtful():
    tally = planted.Tally()
    for name in ("cuda", "metal"):
        tally += planted.replay(history(name), range(len(history(name).commits))[-130:], [2])
    assert tally.caught(2) >= planted.TARGETS[2]
    assert tally.noticed(2) >= planted.LEAST_DOUBLINGS_NOTICED
    assert tally.false_failures / tally.commits <= planted.MOST_FALSE_FAILURES
