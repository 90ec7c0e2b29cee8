"""The product's promise: name the commit, the kernel and the card."""

import random

import pytest

from support.api import commit, make_run, result, sha

KERNELS = {"add_bias": 0.41, "add_res": 0.02, "gelu_erf": 0.52, "concat": 0.03, "flash_attn": 4.1}
# Each device measures every so many commits.
DEVICES = {"b200": 1, "h100": 1, "jetson": 3}
BAD_COMMIT, NEW_DRIVER, COMMITS = 30, 50, 70


def measure(rng, number, device, slowed=None, **fields):
    new_driver = device == "h100" and number >= NEW_DRIVER
    if slowed is None:
        slowed = device == "b200" and number >= BAD_COMMIT
    results = [
        result(
            name,
            time
            * rng.lognormvariate(0, 0.01)
            * (1.31 if slowed and name in ("add_bias", "gelu_erf") else 1)
            * (1.15 if new_driver else 1),
        )
        for name, time in KERNELS.items()
    ]
    environment = {"driver": "590" if new_driver else "580"}
    run = make_run(number, *results, device=device, environment=environment)
    return run | {"build": {"hash": f"build-{number}"}} | fields


@pytest.fixture
def lab(api):
    rng = random.Random(1)
    runs = [
        measure(rng, number, device)
        for device, every in DEVICES.items()
        for number in range(0, COMMITS, every)
    ]
    rng.shuffle(runs)
    for index, run in enumerate(runs):
        api.upload(run)
        if index % 40 == 0:
            api.analyse()
    return api


@pytest.mark.slow
def test_a_slow_commit_and_a_slow_driver_are_two_incidents(lab):
    by_cause = {incident["cause"]: incident for incident in lab.incidents()}
    assert len(lab.incidents()) == 2

    code = by_cause["commit"]
    assert (code["kind"], code["state"], code["confirmed"]) == ("regression", "open", True)
    assert (code["last_good"], code["first_bad"]) == (sha(BAD_COMMIT - 1), sha(BAD_COMMIT))
    assert (code["devices"], code["unaffected_devices"]) == (["b200"], ["h100", "jetson"])
    assert {change["series"]["name"]: change["ratio"] for change in code["changes"]} == {
        "add_bias": pytest.approx(1.31, abs=0.02),
        "gelu_erf": pytest.approx(1.31, abs=0.02),
    }
    assert code["summary"].startswith(f"{sha(BAD_COMMIT)[:7]} made ")
    assert "The build's hash changed." in code["evidence"]

    driver = by_cause["environment"]
    assert (driver["kind"], driver["first_bad"]) == ("regression", sha(NEW_DRIVER))
    assert (driver["devices"], driver["unaffected_devices"]) == (["h100"], ["b200", "jetson"])
    assert {change["series"]["name"] for change in driver["changes"]} == set(KERNELS)
    assert "driver 580 → 590" in driver["summary"]


@pytest.mark.slow
def test_a_pull_request_is_judged_against_its_own_fork_point(lab):
    rng = random.Random(2)
    fork = BAD_COMMIT - 2
    for name, slowed, verdict in [("harmless", False, "pass"), ("harmful", True, "fail")]:
        head = commit(COMMITS) | {"sha": sha(name), "parents": [sha(fork)]}
        for device in ("b200", "jetson"):
            lab.upload(measure(rng, fork, device, slowed, commit=head, branch=f"pull/{name}"))
        gate = lab.get("gate", head=sha(name))
        assert (gate["verdict"], gate["merge_base"]) == (verdict, sha(fork))
        bases = [
            (device["device"], device["base"], device["distance"]) for device in gate["devices"]
        ]
        assert bases == [("b200", sha(fork), 0), ("jetson", sha(fork - 1), 1)]
        assert {row["verdict"] for row in gate["rows"]} <= {
            "unchanged",
            "inconclusive",
            "regression",
        }
    assert len(lab.points(device="b200")) == COMMITS
    assert len(lab.incidents()) == 2
