"""The ranking by noise, held to what the gate really does."""

import random

import pytest

from opwatch.services.history import points
from opwatch.services.overview.noise import by_device
from opwatch_agent.wire.overview import Noise
from support.api import commit, make_run, result, sha
from support.surfaces import store

sqlite_only = pytest.mark.only_on("sqlite")
NOISES = {"loud": 0.08, "middling": 0.02, "quiet": 0.003}


def measure(api, commits=40, together=0, noises=NOISES):
    rng = random.Random(1)
    for number in range(commits):
        run = rng.lognormvariate(0, together)
        cases = [result(name, run * rng.lognormvariate(0, noise)) for name, noise in noises.items()]
        store(api, make_run(number, *cases, result("peak", control=True)))


def test_the_noisiest_comes_first_and_only_the_noisy_get_advice(api):
    measure(api)
    items = api.items("noise", limit=2)
    noises = {item["series"]["name"]: item["noise"] for item in items}
    assert (list(noises), noises) == (list(NOISES), pytest.approx(NOISES, rel=0.3))
    assert [bool(item["advice"]) for item in items] == [True, True, False]


@sqlite_only
@pytest.mark.parametrize(("share", "verdict"), [(0.9, "pass"), (1.1, "fail")])
def test_the_gate_catches_a_little_more_than_is_detectable_and_not_less(api, share, verdict):
    measure(api, noises={"middling": 0.02})
    (item,) = api.items("noise")
    level = api.get("compare", base=sha(39), head=sha(39))["items"][0]["baseline"]["level"]
    slower = result("middling", level * (1 + share * item["detectable"]), unit="s")
    store(api, make_run(commit(40), slower, result("peak", control=True), branch="pull/1"))
    assert api.get("gate", head=sha(40))["verdict"] == verdict


@sqlite_only
def test_a_device_whose_series_move_together_is_named_as_the_cause(api):
    measure(api, together=0.05, noises={f"k{n}": 0.02 for n in range(10)})
    advice = [item["advice"] for item in api.items("noise")]
    assert sum("whole device" in words for words in advice) >= 8


@sqlite_only
def test_a_new_run_and_a_new_policy_show_at_once(api):
    measure(api, commits=3)
    assert "only 3 points" in api.items("noise")[0]["advice"]
    store(api, make_run(3, *map(result, NOISES)))
    assert "only 4 points" in api.items("noise")[0]["advice"]
    api.send("PUT", "policy", {"rule": [{"match": {"name": "*"}, "ceiling": "4%"}]})
    assert {item["detectable"] for item in api.items("noise")} == {0.04}


@sqlite_only
def test_a_policy_does_not_make_a_series_look_trustworthy(api):
    measure(api)
    rules = [
        {"match": {"name": "loud"}, "ceiling": "4%"},
        {"match": {"name": "quiet"}, "mute": True},
    ]
    api.send("PUT", "policy", {"rule": rules})
    items = {item["series"]["name"]: Noise(**item) for item in api.items("noise")}
    assert "can pass the policy's ceiling" in items["loud"].advice
    assert (items["quiet"].detectable < 0.05, by_device([items["quiet"]])[0].quiet) == (True, 0)


@sqlite_only
def test_quiet_series_are_ranked_without_reading_their_points(api, monkeypatch):
    measure(api, noises={"loud": 0.08, "quiet": 0.003})
    newest, read = points.newest, set()

    def noting(db, line, wanted, count):
        read.update(stored.item.name for stored in wanted)
        return newest(db, line, wanted, count)

    monkeypatch.setattr(points, "newest", noting)
    assert (len(api.items("noise")), read) == (2, {"loud", "peak"})


@sqlite_only
def test_a_broken_series_says_that_its_figures_are_old(api):
    measure(api, commits=10, noises={"quiet": 0.003})
    store(api, make_run(10, result("quiet", status="wrong")))
    assert "before it broke" in api.items("noise")[0]["advice"]
