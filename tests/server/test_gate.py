"""Compare, the gate, and devices side by side."""

import pytest

from support.api import make_run, result, sha
from support.histories import history, steps
from support.proposals import BASE, FLAT, HEAD, propose
from support.proposals import ask_gate as gate

on_sqlite = pytest.mark.only_on("sqlite")


def verdicts(rows):
    return {row["series"]["name"]: row["verdict"] for row in rows}


def test_compare_gives_every_series_a_verdict(api):
    names = ["regression", "improvement", "unchanged", "missing", "wrong", "failed"]
    api.upload(*history(dict.fromkeys(names, FLAT)))
    values = {"regression": 1.3, "improvement": 0.7, "unchanged": 1.0, "new": 1.0}
    faults = [
        result("wrong", status="wrong"),
        {"suite": "ops", "name": "failed", "status": "failed"},
    ]
    propose(api, *(result(*pair) for pair in values.items()), *faults)

    rows = api.items("compare", base=sha(BASE)[:7], head="pull/1", limit=3)
    assert verdicts(rows) == {name: name for name in (*names, "new")}
    assert [row["verdict"] for row in rows if row["fails_gate"]] == [
        "wrong",
        "failed",
        "regression",
    ]
    slower = rows[2]
    assert slower["base"] == api.points("regression")[-1]["value"]
    assert (slower["head"], slower["ratio"]) == (0.0013, pytest.approx(0.0013 / slower["base"]))
    assert slower["baseline"]["commits"] == [sha(number) for number in range(BASE + 1)]
    assert gate(api)["rows"] == rows


@on_sqlite
def test_zero_is_judged_by_difference_and_has_no_ratio(api):
    api.upload(*history({"allocations": steps((0, BASE + 1))}, unit="B"))
    propose(api, result("allocations", 64, unit="B"))
    assert [(row["verdict"], row["ratio"]) for row in gate(api)["rows"]] == [("regression", None)]


@on_sqlite
def test_one_stalled_sample_does_not_hide_a_slowdown(api):
    samples = [1.0, 1.01, 0.99, 1.0, 1.02, 0.98, 1.01, 1.0, 9.0]
    api.upload(make_run(BASE, result(samples=samples)))
    propose(api, result(samples=[1.3 * sample for sample in samples]))
    assert [(row["verdict"], row["basis"]) for row in gate(api)["rows"]] == [
        ("regression", "samples")
    ]


def test_pending_until_the_required_devices_have_reported_every_suite(api):
    api.upload(*history({"add_bias": FLAT}), *history({"add_bias": FLAT}, device="b200"))
    api.upload(*history({"alu": FLAT}, device="b200", suite="dot4", variant="clang"))
    assert gate(api)["verdict"] == "pending"
    propose(api)
    assert [gate(api)["verdict"], gate(api, require="b200")["verdict"]] == ["pass", "pending"]
    propose(api, device="b200")
    waiting = gate(api, require=["h100", "b200"])
    assert (waiting["verdict"], waiting["devices"][0]["awaited"]) == ("pending", ["dot4 clang"])
    propose(api, result("alu", suite="dot4", variant="clang"), device="b200")
    assert gate(api, require=["h100", "b200"])["verdict"] == "pass"
    assert gate(api, require="never-seen")["verdict"] == "pending"


@on_sqlite
def test_a_misspelt_required_device_is_pointed_out_before_and_after_the_commit_is_measured(api):
    hint = " No device is called 'h10' yet (did you mean 'h100'?)."
    api.upload(*history({"add_bias": FLAT}))
    assert gate(api, require="h10")["reason"] == f"Waiting for results from h10.{hint}"
    assert gate(api, require="h100")["reason"] == "Waiting for results from h100."
    propose(api)
    assert gate(api, require="h10")["reason"] == f"Waiting for results from h10.{hint}"


@on_sqlite
def test_fail_outranks_pending_which_outranks_no_baseline(api):
    api.upload(*history({"add_bias": FLAT}))
    propose(api, device="new-card")
    assert [gate(api)["verdict"], gate(api, require="h100")["verdict"]] == [
        "no_baseline",
        "pending",
    ]
    propose(api, result(value=2))
    assert gate(api, require="absent")["verdict"] == "fail"


@on_sqlite
def test_a_commit_of_unknown_ancestry_has_no_baseline_until_one_is_named(api):
    api.upload(*history({"add_bias": FLAT}))
    api.upload(make_run({"sha": sha("head")}, result(value=2), branch="pull/1"))
    assert [gate(api)["verdict"], gate(api, base="main")["verdict"]] == ["no_baseline", "fail"]
    assert api.request("GET", "gate", params={"head": "pull/1", "base": "nope"}).status_code == 404


@on_sqlite
def test_a_branch_that_merged_the_default_branch_forks_from_there(api):
    api.upload(*history({"add_bias": FLAT}))
    api.push([{"sha": sha("old"), "parents": [sha(2)]}])
    api.upload(make_run(HEAD | {"parents": [sha("old"), sha(9)]}, branch="pull/1"))
    assert gate(api)["merge_base"] == sha(9)
    assert api.get("gate", head=sha(5))["merge_base"] == sha(4)


@on_sqlite
def test_a_head_that_skipped_every_case_does_not_pass(api):
    api.upload(*history({"add_bias": FLAT}))
    propose(api, {"suite": "ops", "name": "add_bias", "status": "skipped"})
    assert (gate(api)["verdict"], "skipped on h100" in gate(api)["reason"]) == ("no_baseline", True)


def test_values_are_never_gated_across_epochs(api):
    def driver(number):
        return {"environment": {"driver": "old" if number < 9 else "new"}}

    api.upload(*history({"add_bias": steps((1.0, 9), (2.0, 3))}, extra=driver))
    propose(api, environment={"driver": "newer"})
    assert gate(api)["verdict"] == "no_baseline"
    propose(api, environment={"driver": "old"})
    answer = gate(api)
    assert (answer["verdict"], answer["devices"][0]["base"]) == ("pass", sha(8))
    assert verdicts(answer["rows"]) == {"add_bias": "unchanged"}


@on_sqlite
def test_a_head_that_was_measured_in_two_epochs_is_judged_by_the_past_of_one(api):
    def driver(number):
        return {"environment": {"driver": "old" if number < 6 else "new"}}

    api.upload(*history({"add_bias": steps((1.0, 6), (2.0, 6))}, extra=driver))
    propose(api, result(value=2.0), environment={"driver": "new"})
    propose(api, result(value=2.0), environment={"driver": "old"})
    (row,) = gate(api)["rows"]
    assert (row["verdict"], row["base_commit"]) == ("regression", sha(5))
    assert row["baseline"]["commits"] == [sha(number) for number in range(6)]


@on_sqlite
@pytest.mark.parametrize(("at_base", "verdict"), [(1.0, "fail"), ("failed", "pass")])
def test_only_a_case_that_newly_fails_fails_the_gate(api, at_base, verdict):
    api.upload(*history({"add_bias": FLAT, "concat": steps((1.0, BASE), (at_base, 1))}))
    propose(api, result(), {"suite": "ops", "name": "concat", "status": "failed", "message": "OOM"})
    assert (gate(api)["verdict"], gate(api)["rows"][0]["message"]) == (verdict, "OOM")


@on_sqlite
def test_a_broken_build_fails_the_gate_and_is_no_base(api):
    broken = {"name": "build", "status": "failed", "message": "k.c:7: error"}
    api.upload(*history({"add_bias": FLAT[:BASE]}), make_run(BASE, broken))
    answer = api.get("gate", head=sha(BASE))
    assert answer["verdict"] == "fail"
    assert answer["reason"] == "build failed on h100; 1 series is lost (add_bias on h100)."
    assert [row["message"] for row in answer["rows"]] == ["k.c:7: error", None]
    propose(api)
    assert (gate(api)["verdict"], gate(api)["devices"][0]["base"]) == ("pass", sha(BASE - 1))


def test_a_slowdown_can_be_accepted_for_one_commit_or_muted(api):
    api.upload(*history({"a": FLAT, "b": FLAT}, params={"n": 8}))
    propose(api, *(result(name, 2, params={"n": 8}) for name in "ab"))
    api.send("POST", "acceptances", {"commit": sha("head")[:8], "series": "ops/a[n=8]"})
    api.send("POST", "acceptances", {"commit": sha(3)})
    assert [row["series"]["name"] for row in gate(api)["rows"] if row["fails_gate"]] == ["b"]
    api.configure(muted=["b@h1*"])
    assert gate(api)["verdict"] == "pass"
    assert gate(api)["reason"] == "Only what is muted, accepted or already failing is worse."


@on_sqlite
def test_a_slow_machine_is_not_the_commits_fault(api):
    api.upload(*history({"add_bias": FLAT, "peak": FLAT}))
    propose(api, result(value=1.3), result("peak", 1.3, control=True))
    assert (gate(api)["verdict"], verdicts(gate(api)["rows"])["add_bias"]) == (
        "pass",
        "inconclusive",
    )

    assert gate(api)["reason"].startswith(
        "No slowdown is proven, but 1 series is doubtful (add_bias"
    )

    same = {"build": {"hash": "same"}}
    api.upload(*history({"add_bias": FLAT}, device="b200", extra=lambda _: same))
    propose(api, result(value=1.3), device="b200", **same)
    assert gate(api)["verdict"] == "pass"


def test_devices_are_compared_on_the_cases_that_they_share(api):
    api.upload(
        make_run(0, result(value=4, backend="cpu"), result("lonely"), device="arm"),
        make_run(0, result(value=1, backend="cuda")),
        make_run(1, result(value=2, backend="cuda")),
    )
    (pair,) = api.items("compare-devices", a="arm", b="h100", commit=sha(0))
    assert (pair["a"], pair["b"], pair["ratio"]) == (0.004, 0.001, 0.25)
    assert [pair["ratio"] for pair in api.items("compare-devices", a="arm", b="h100")] == [0.5]
    misspelt = api.request("GET", "compare-devices", params={"a": "arm", "b": "h1000"})
    assert (misspelt.status_code, "'h100'" in misspelt.json()["detail"]) == (404, True)
