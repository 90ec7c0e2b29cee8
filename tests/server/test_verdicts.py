"""Verdicts that can be taken at face value, as compare and the gate give them."""

import random

import pytest

from support import needs
from support.api import make_run, result, sha
from support.histories import history, noisy, steps
from support.surfaces import store

pytestmark = pytest.mark.only_on("sqlite")

BASE = 19
FLAT = steps((1.0, BASE + 1))
NAMES = [f"op{number}" for number in range(40)]


def propose(api, *results, base=BASE, label="head", **fields):
    head = {"sha": sha(label), "parents": [sha(base)]}
    api.upload(make_run(head, *results, branch=f"pull/{label}", **fields))
    return api.get("gate", head=sha(label))


def compare(api, base, head, name="add_bias"):
    rows = api.items("compare", base=base, head=head)
    return next(row for row in rows if row["series"]["name"] == name)


def slowed(factor, names=NAMES):
    return [result(name, noisy(factor, name, "head")) for name in names]


@pytest.mark.parametrize("value", [11, 22])
def test_a_gross_slowdown_fails_after_a_short_and_noisy_history(api, value):
    values = [1.0, 1.3, 0.9, 1.1, 1.25]
    api.upload(*(make_run(at, result(value=past)) for at, past in enumerate(values)))
    assert propose(api, result(value=value), base=4)["verdict"] == "fail"
    assert propose(api, result(value=1.4), base=4, label="harmless")["verdict"] == "pass"


def test_a_short_history_borrows_the_noise_of_its_siblings(api):
    api.upload(*history(dict.fromkeys(NAMES, steps((1.0, 3)))))
    gate = propose(api, *slowed(1.15, NAMES[:1]), *slowed(1, NAMES[1:]), base=2)
    assert [row["series"]["name"] for row in gate["rows"] if row["fails_gate"]] == NAMES[:1]


def test_all_series_two_percent_slower_fail_together(api):
    api.upload(*history(dict.fromkeys(NAMES, FLAT)))
    gate = propose(api, *slowed(1.02))
    failing = [row for row in gate["rows"] if row["fails_gate"]]
    assert (gate["verdict"], len(failing) > 20) == ("fail", True)
    assert "moved together" in failing[-1]["reason"]
    assert propose(api, *slowed(1), label="harmless")["verdict"] == "pass"
    api.configure(smallest_change=0.03)
    gate = api.get("gate", head=sha("head"))
    assert (gate["verdict"], gate["rows"][0]["verdict"]) == ("pass", "inconclusive")
    assert "moved together, by less than the smallest change" in gate["rows"][0]["reason"]


@pytest.mark.parametrize(("control", "verdict"), [(1.02, "pass"), (1.0, "fail")])
def test_a_control_that_moved_as_far_explains_a_common_slowdown(api, control, verdict):
    api.upload(*history(dict.fromkeys([*NAMES, "peak"], FLAT)))
    assert propose(api, *slowed(1.02), result("peak", control, control=True))["verdict"] == verdict


def test_common_moves_that_a_device_has_always_had_are_taken_out(api):
    machine = random.Random(1)
    levels = tuple(machine.lognormvariate(0, 0.04) for _ in FLAT)
    api.upload(*history(dict.fromkeys(NAMES, levels)))
    assert propose(api, *slowed(1.06))["verdict"] == "pass"
    gate = propose(api, *slowed(1.12, NAMES[:1]), *slowed(1.02, NAMES[1:]), label="one")
    assert [row["series"]["name"] for row in gate["rows"] if row["fails_gate"]] == NAMES[:1]
    assert propose(api, *slowed(1.5), label="all")["verdict"] == "fail"


def test_a_time_of_zero_is_not_believed(api):
    api.upload(*history({"add_bias": FLAT}))
    gate = propose(api, result(value=0))
    (row,) = gate["rows"]
    assert (row["verdict"], row["implausible"], row["doubtful"]) == ("inconclusive", True, True)
    assert "Nothing got worse" not in gate["reason"]
    assert compare(api, sha(BASE), sha("head")) == row
    assert compare(api, sha("head"), sha(BASE))["verdict"] == "unchanged"


@pytest.mark.parametrize("names", [NAMES[:2], NAMES[:12]], ids=["alone", "in a block"])
def test_a_time_that_all_but_vanishes_is_no_good_news(api, names):
    store(api, *history(dict.fromkeys(names, FLAT)))
    gate = propose(api, *slowed(1e-4, names[:1]), *slowed(1, names[1:]))
    (row,) = (row for row in gate["rows"] if row["verdict"] != "unchanged")
    assert (row["verdict"], row["implausible"], row["doubtful"]) == ("inconclusive", True, True)
    assert gate["devices"][0]["slowdown"] == pytest.approx(1, abs=0.03)
    real = propose(api, *slowed(0.01, names[:1]), *slowed(1, names[1:]), label="real")
    assert real["counts"]["improvement"] == 1


def test_an_incident_says_when_a_speed_up_is_not_believable(api):
    store(api, *history({"add_bias": [*FLAT, *steps((1e-4, 3))]}))
    (incident,) = api.incidents()
    assert incident["summary"].endswith("is not believable: check that the work still runs.")


@pytest.mark.parametrize("zeros", [1, 12])
def test_times_of_zero_open_no_incident_and_hide_none(api, zeros):
    runs = history({"add_bias": steps((1.0, 20), (0.0, zeros), (1.0, 12), (0.0, zeros), (2.0, 12))})
    api.upload(*runs[: 20 + zeros])
    assert api.incidents() == []
    api.upload(*runs[20 + zeros :])
    assert [incident["kind"] for incident in api.incidents()] == ["regression"]


def test_a_commit_against_itself_and_identical_values_are_unchanged(api):
    values = [1.0, 1.3, 0.9, 1.1, 1.25, 0.8, 1.0, 1.45]
    api.upload(*(make_run(at, result(value=value)) for at, value in enumerate(values)))
    assert {compare(api, sha(at), sha(at))["verdict"] for at in range(8)} == {"unchanged"}
    assert compare(api, sha(0), sha(6))["verdict"] == "unchanged"
    (row,) = propose(api, result(value=1.45), base=7)["rows"]
    assert (row["verdict"], row["judged_ratio"]) == ("unchanged", 1)


@pytest.mark.parametrize("since", [1, 8])
def test_swapping_base_and_head_makes_a_regression_an_improvement(api, since):
    api.upload(*history({"add_bias": steps((1.0, BASE + 1), (2.2, since))}))
    (incident,) = api.incidents()
    forward, back = compare(api, sha(BASE), sha(BASE + 1)), compare(api, sha(BASE + 1), sha(BASE))
    assert (forward["verdict"], back["verdict"]) == ("regression", "improvement")
    assert back["judged_ratio"] == pytest.approx(1 / forward["judged_ratio"])
    assert (back["base"], back["base_commit"]) == (forward["head"], sha(BASE + 1))
    assert forward["incident"] == back["incident"] == incident["id"]


@pytest.mark.parametrize("fork", [BASE, BASE - 3])
def test_the_default_branch_is_an_improvement_on_a_slower_branch(api, fork):
    api.upload(*history({"add_bias": FLAT}))
    propose(api, result(value=2.2), base=fork)
    row = compare(api, sha("head"), sha(BASE))
    assert (row["verdict"], row["incident"]) == ("improvement", None)


def test_neighbours_settle_what_one_run_leaves_in_doubt(api):
    past = [1.4 if at in (5, 12) else 1.0 for at in range(BASE + 1)]
    runs = history({"add_bias": [*past, *steps((1.3, 6))]})
    api.upload(*runs[: BASE + 2])
    assert compare(api, sha(BASE), sha(BASE + 1))["verdict"] == "inconclusive"
    api.upload(*runs[BASE + 2 :])
    assert {compare(api, sha(BASE), sha(BASE + on))["verdict"] for on in (1, 3, 6)} == {
        "regression"
    }


def test_a_step_just_after_the_head_is_not_the_heads(api):
    api.upload(*history({"add_bias": steps((1.0, BASE + 1), (1.02, 1), (2.0, 8))}))
    assert compare(api, sha(BASE), sha(BASE + 1))["verdict"] == "unchanged"


def test_the_smallest_detectable_change_is_where_the_gate_starts_to_fail(api):
    api.upload(*history({"add_bias": FLAT}))
    (row,) = propose(api, result())["rows"]
    limit = 1000 * row["baseline"]["level"] * (1 + row["detectable"])
    assert propose(api, result(value=limit * 0.999), label="under")["verdict"] == "pass"
    assert propose(api, result(value=limit * 1.001), label="over")["verdict"] == "fail"


@pytest.mark.slow
def test_comparisons_in_the_history_of_cuda_jl(api):
    path = needs.sample_data("formats", "github-action-benchmark", "cuda-jl.data.js")
    assert api.request("POST", "imports", content=path.read_bytes()).is_success
    api.analyse()
    for base, head, name, ratio in [
        ("0175505", "7a00a7e", "array/permutedims/4d", 1.79),
        ("9654745", "ab74bfc", "array/broadcast", 2.0),
    ]:
        row = compare(api, base, head, name)
        assert (row["verdict"], row["ratio"]) == ("regression", pytest.approx(ratio, abs=0.01))
        incident = api.get(f"incidents/{row['incident']}")
        assert name in [change["series"]["name"] for change in incident["changes"]]
        assert compare(api, head, base, name)["verdict"] == "improvement"

    row = compare(api, "a1db081", "7a00a7e", "latency/import")
    assert row["ratio"] == pytest.approx(1.22, abs=0.01)
    assert row["verdict"] != "unchanged"
    assert row["judged_ratio"] == pytest.approx(1.14, abs=0.02)
    assert "nearby commits" in row["reason"]


def test_stalled_samples_at_a_lone_base_do_not_hide_a_gross_slowdown(api):
    samples = [1.0, 1.1, 9, 30, 1.0, 12, 50, 1.2, 1.1]
    api.upload(make_run(0, {"name": "total", "unit": "ms", "samples": samples}))
    head = {"name": "total", "unit": "ms", "samples": [10.0, 10.1, 10.2]}
    assert propose(api, head, base=0)["verdict"] == "fail"


@pytest.mark.parametrize(("value", "verdict"), [(2, "inconclusive"), (5, "regression")])
def test_one_recent_stall_does_not_hide_every_slowdown_below_it(api, value, verdict):
    api.upload(*history({"add_bias": [*FLAT[:-3], 30.0, 1.0, 1.0]}))
    assert propose(api, result(value=value))["rows"][0]["verdict"] == verdict


def test_a_time_of_zero_is_doubtful_until_most_runs_measure_work(api):
    api.upload(*history({"add_bias": FLAT}))
    answers = [
        propose(api, result(value=value), id=f"run{number}")
        for number, value in enumerate([0, 2, 2])
    ]
    assert [(answer["verdict"], answer["doubtful"]) for answer in answers] == [
        ("pass", 1),
        ("pass", 1),
        ("fail", 0),
    ]
    assert answers[1]["reason"].endswith("(add_bias on h100, whose time is not believable).")


@pytest.mark.parametrize(("unit", "value"), [("ms", 1e-5), ("GB/s", 1e5)])
@pytest.mark.parametrize("build", ["same", "other"])
def test_no_time_or_rate_is_believed_to_be_thousands_of_times_better(api, unit, value, build):
    past = [make_run(at, result(value=noisy(1, "", at), unit=unit)) for at in range(BASE + 1)]
    store(api, *(run | {"build": {"hash": "same"}} for run in past))
    gate = propose(api, result(value=value, unit=unit), build={"hash": build})
    assert (gate["doubtful"], gate["devices"][0]["slowdown"]) == (1, None)
    assert "is not believable" in gate["reason"]


def test_a_verdict_on_simulated_data_says_so(api):
    store(api, *history({"add_bias": FLAT}))
    api.configure(simulated=True)
    reasons = {propose(api, result())["reason"], api.get("compare", head=sha("head"))["reason"]}
    assert reasons == {"Simulated data. Nothing got worse."}
