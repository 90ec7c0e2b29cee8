"""From uploads to incidents, their causes, and their triage."""

import random
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from opwatch.analysis.changes.detection import MARGIN
from opwatch.services.access import projects
from support.api import commit, make_run, result, sha
from support.histories import history, noisy, steps
from support.surfaces import store

FLAT = steps((1.0, 24))
SLOWER = steps((1.0, 16), (1.3, 8))

on_sqlite = pytest.mark.only_on("sqlite")


def reanalyse(api):
    with api.http.app.state.database.write() as db:
        projects.reanalyse(db, "ggml")


def conclusions(api):
    """Incidents without what depends on when they were found."""
    incidents = api.incidents()
    for incident in incidents:
        del incident["id"], incident["opened_at"], incident["history"]
        for change in incident["changes"]:
            del change["series"]["id"], change["series"]["case"]
    return sorted(
        incidents, key=lambda listed: (listed["first_bad"], listed["kind"], listed["cause"])
    )


@pytest.mark.slow
def test_only_a_device_that_measured_both_sides_and_held_still_is_unaffected(api):
    def at_the_ends(last):
        return [1.0, *[None] * 22, last]

    others = {
        "steady": FLAT,
        "rarely-measured": at_the_ends(1.0),
        "skips-it-now": steps((1.0, 20), ("skipped", 4)),
        "slower-unnoticed": at_the_ends(1.3),
        "always-skips": steps(("skipped", 24)),
        "always-fails": steps(("failed", 24)),
        "stopped": FLAT[:10],
    }
    api.upload(*history({"add_bias": SLOWER}))
    for device, levels in others.items():
        api.upload(*history({"add_bias": levels}, device=device))
        api.upload(make_run(0, device=device))
    (incident,) = api.incidents(kind="regression")
    assert incident["unaffected_devices"] == ["rarely-measured", "skips-it-now", "steady"]


@on_sqlite
def test_a_device_that_built_the_broken_commit_is_unaffected(api):
    api.upload(*history({"add_bias": steps((1.0, 3), (None, 1), (1.0, 3))}))
    api.upload(make_run(3, {"name": "build", "status": "failed"}))
    api.upload(*history({"add_bias": FLAT[:7]}, device="built-it"))
    api.upload(*history({"add_bias": FLAT[:7]}, device="passed-over-it", every=2))
    (incident,) = api.incidents()
    assert incident["unaffected_devices"] == ["built-it"]


@on_sqlite
@pytest.mark.parametrize(("driver", "cause"), [("580", "unknown"), ("590", "environment")])
def test_a_toolkit_that_a_broken_build_could_not_report_is_not_its_cause(api, driver, cause):
    working = {"environment": {"driver": "580", "toolkit": "13.0"}}
    api.upload(*history({"add_bias": FLAT[:4]}, extra=lambda _: working))
    api.upload(make_run(4, {"name": "build", "status": "failed"}, environment={"driver": driver}))
    (incident,) = api.incidents()
    assert incident["cause"] == cause
    assert "not given" not in " ".join([incident["summary"], *incident["evidence"]])


def test_devices_that_measured_different_commits_narrow_the_range(api):
    levels = {"add_bias": steps((1.0, 38), (1.3, 28))}
    api.push(map(commit, range(66)), main=sha(65))
    api.upload(*history(levels, device="a", every=4))
    (incident,) = api.incidents()
    assert (incident["last_good"], incident["first_bad"], incident["commits"]) == (
        sha(36),
        sha(40),
        4,
    )
    assert f"between {sha(36)[:7]} and {sha(40)[:7]} (4 commits)" in incident["summary"]

    api.upload(*history(levels, device="b", every=3))
    (narrowed,) = api.incidents()
    assert (narrowed["id"], narrowed["devices"]) == (incident["id"], ["a", "b"])
    assert (narrowed["last_good"], narrowed["first_bad"]) == (sha(36), sha(39))


@on_sqlite
def test_a_range_across_a_break_has_dates_and_no_count(api):
    api.upload(*history({"add_bias": steps((1.0, 48), (1.3, 24))}, every=3))
    (incident,) = api.incidents()
    assert incident["commits"] is None
    assert "an unknown number of commits" in incident["summary"]
    assert incident["first_bad_at"] == "2026-01-03T00:00:00Z"


@on_sqlite
@pytest.mark.parametrize(
    ("control", "build", "cause"),
    [
        (None, None, "unknown"),
        (None, "changes", "commit"),
        (None, "stays", "machine"),
        (FLAT, None, "commit"),
        (steps((1.0, 16), (None, 8)), None, "unknown"),
        (SLOWER, "changes", "machine"),
    ],
)
def test_the_cause_follows_the_evidence(api, control, build, cause):
    def extra(number):
        return {"build": {"hash": str(number) if build == "changes" else "same"}} if build else {}

    api.upload(*history({"add_bias": SLOWER} | ({"peak": control} if control else {}), extra=extra))
    (incident,) = api.incidents()
    assert incident["cause"] == cause
    assert (" made " in incident["summary"]) == (cause == "commit")


@on_sqlite
def test_a_slight_move_of_the_control_does_not_excuse_a_large_regression(api):
    api.upload(*history({"add_bias": steps((1, 16), (3, 8)), "peak": steps((1, 16), (1.1, 8))}))
    causes = {listed["changes"][0]["series"]["name"]: listed["cause"] for listed in api.incidents()}
    assert causes == {"add_bias": "commit"}


@on_sqlite
def test_a_new_driver_is_placed_at_the_commit_that_was_measured_again(api):
    old, new = ({"environment": {"driver": driver}} for driver in ("1", "2"))
    api.upload(*history({"add_bias": SLOWER}, extra=lambda number: old if number < 16 else new))
    api.upload(make_run(15, result(value=1.3), **new))
    (incident,) = api.incidents()
    assert (incident["cause"], incident["first_bad"]) == ("environment", sha(15))


@on_sqlite
def test_higher_throughput_is_an_improvement(api):
    api.upload(*history({"decode": SLOWER}, unit="tokens/s"))
    (incident,) = api.incidents()
    assert (incident["kind"], "faster" in incident["summary"]) == ("improvement", True)


@on_sqlite
def test_changes_of_very_different_sizes_are_told_by_the_largest(api):
    api.upload(*history({"a": SLOWER, "b": steps((1.0, 16), (3.0, 8))}))
    assert "b and a became up to 3.0× slower" in api.incidents()[0]["summary"]


def test_the_newest_point_is_unconfirmed_until_a_rerun_repeats_it(api):
    api.upload(*history({"add_bias": steps((1.0, 20), (1.3, 1))}))
    (incident,) = api.incidents()
    assert not incident["confirmed"]
    assert [row["verdict"] for row in api.items("compare", base=sha(19), head=sha(20))] == [
        "regression"
    ]
    api.upload(make_run(20, result(value=1.31)))
    assert [(listed["id"], listed["confirmed"]) for listed in api.incidents()] == [
        (incident["id"], True)
    ]


@pytest.mark.parametrize("triaged", [False, True])
def test_an_incident_whose_changes_vanish_leaves_the_list_unless_it_had_triage(api, triaged):
    runs = history({"add_bias": steps((1.0, 20), (1.3, 1), (1.0, 3))})
    api.upload(*runs[:21])
    (incident,) = api.incidents()
    if triaged:
        api.send("PATCH", f"incidents/{incident['id']}", {"note": "Looking."})
    api.upload(*runs[21:])
    assert [listed["changes"] for listed in api.incidents()] == ([[]] if triaged else [])


def test_recovery_is_tracked_per_change_and_opens_no_improvement(api):
    levels = {"a": steps((1, 16), (1.3, 10), (1, 20)), "b": steps((1, 16), (1.5, 20), (1, 10))}
    runs = history(levels)
    api.upload(*runs[:35])
    (incident,) = api.incidents()
    recoveries = {
        change["series"]["name"]: change["recovered_in"] for change in incident["changes"]
    }
    assert (incident["state"], recoveries) == ("open", {"a": sha(26), "b": None})
    assert incident["severity"] == pytest.approx(0.5, abs=0.03)
    assert re.match(r"b and a became \d\d% to \d\d% slower on h100 at ", incident["summary"])

    api.upload(*runs[35:])
    (incident,) = api.incidents()
    assert (incident["state"], incident["recovered_in"]) == ("recovered", sha(36))
    assert api.incidents(state="open") == []
    api.send("PATCH", f"incidents/{incident['id']}", {"state": "expected"})
    reanalyse(api)
    assert [listed["state"] for listed in api.incidents()] == ["expected"]


@pytest.mark.parametrize(("status", "kind"), [("wrong", "wrong_result"), ("failed", "failure")])
def test_a_case_that_turns_wrong_or_failed_is_an_incident(api, status, kind):
    runs = history({"add_bias": steps((1.0, 3), (status, 2), (1.0, 2))})
    api.upload(runs[3], runs[4])
    api.analyse()
    api.upload(*runs[:3])
    (incident,) = api.incidents(kind=kind)
    assert (incident["first_bad"], incident["state"]) == (sha(3), "open")
    assert [change["series"] for change in incident["changes"]] == api.series()
    api.upload(*runs[5:])
    assert [listed["recovered_in"] for listed in api.incidents()] == [sha(5)]


def test_any_run_of_the_device_and_variant_mends_a_broken_build(api):
    broken = {"name": "build", "variant": "clang", "status": "failed", "message": "error: ..."}
    api.upload(make_run(0, result(variant="clang")), make_run(1, broken), make_run(2, result()))
    (incident,) = api.incidents()
    assert (incident["kind"], incident["last_good"], incident["state"]) == (
        "failure",
        sha(0),
        "open",
    )
    assert incident["summary"].startswith("The clang build began to fail")
    api.upload(make_run(3, result(variant="clang")))
    assert [listed["recovered_in"] for listed in api.incidents()] == [sha(3)]


@on_sqlite
def test_a_series_that_keeps_flipping_is_one_incident(api):
    api.upload(*history({"add_bias": steps(*[(1.0, 12), (1.4, 12)] * 4)}))
    assert [incident["kind"] for incident in api.incidents()] == ["unstable"]


@on_sqlite
def test_a_run_in_which_many_series_jump_and_return_is_unusual(api):
    api.upload(*history({name: steps((1, 15), (2, 1), (1, 8)) for name in "abcd"}))
    assert api.incidents() == []
    assert [run["commit"] for run in api.items("runs") if run["unusual"]] == [sha(15)]


@on_sqlite
def test_small_and_muted_changes_open_nothing(api):
    api.upload(*history({"add_bias": SLOWER, "concat": steps((1, 10), (2, 14))}))
    assert len(api.incidents()) == 2
    api.configure(smallest_change=0.5)
    assert [listed["first_bad"] for listed in api.incidents()] == [sha(10)]
    api.configure(muted=["ops/con*"])
    assert api.incidents() == []


def test_a_force_push_takes_its_incident_away(api):
    api.upload(*history({"add_bias": SLOWER}))
    (incident,) = api.incidents()
    api.push(main=sha(15))
    assert api.incidents() == []
    api.push(main=sha(23))
    assert [listed["id"] for listed in api.incidents()] == [incident["id"]]


def test_triage_has_a_history_and_survives_reanalysis(api):
    api.upload(*history({"add_bias": SLOWER}))
    path = f"incidents/{api.incidents()[0]['id']}"
    api.send("PATCH", path, {"state": "acknowledged", "note": "PDL", "link": "https://bugs.test/1"})
    triaged = api.send("PATCH", path, {"cause": "commit"})
    assert (triaged["state"], triaged["cause"], triaged["note"]) == (
        "acknowledged",
        "commit",
        "PDL",
    )
    assert [(e["actor"], e["state"]) for e in triaged["history"]] == [
        ("tester", "acknowledged"),
        ("tester", None),
    ]
    reanalyse(api)
    assert api.incidents() == [triaged]
    for bad in ({}, {"state": "fine"}, {"link": "javascript:alert(1)"}):
        assert api.request("PATCH", path, json=bad).status_code == 422


def test_the_oldest_id_survives_a_merge_with_both_histories(api):
    levels = {"add_bias": SLOWER}
    api.upload(*history(levels, device="a"))
    api.analyse()
    api.upload(*history(levels, device="b"))
    controls = [
        run | {"id": f"c{n}"} for n, run in enumerate(history({"peak": SLOWER}, device="b"))
    ]
    api.upload(*controls[:18])
    first, second = (incident["id"] for incident in api.incidents())
    api.send("PATCH", f"incidents/{second}", {"note": "Seen on b."})
    # Without the control that moved, b's change has the same cause as a's.
    for run in controls[16:18]:
        api.send("PATCH", f"runs/{run['id']}", {"hidden": True})
    (merged,) = api.incidents()
    assert (merged["id"], merged["devices"], merged["note"]) == (first, ["a", "b"], "Seen on b.")
    assert api.get(f"incidents/{second}") == merged


@settings(max_examples=6, suppress_health_check=list(HealthCheck))
@given(seed=st.integers(0, 2**32))
@pytest.mark.slow
def test_any_arrival_order_gives_the_same_points_and_incidents(open_api, new_database_url, seed):
    rng = random.Random(seed)
    cuts = [rng.randint(6, 14) for _ in range(3)]
    levels = {
        "a": steps((1, cuts[0]), (1.4, cuts[1]), (1, 40))[:40],
        "b": steps((1, cuts[2]), (rng.choice(["wrong", "failed", 2.0]), 4), (1, 40))[:40],
    }

    def extra(number):
        driver = str(number > 30)
        return {"environment": {"driver": driver}, "started_at": commit(number)["committed_at"]}

    runs = [*history(levels, extra=extra), *history(levels, device="b200", every=2, extra=extra)]
    runs.append(make_run(cuts[0], result("a", 1.41), **extra(cuts[0])))
    in_order, shuffled = (open_api(new_database_url("sqlite")) for _ in range(2))
    store(in_order, *runs)
    rng.shuffle(runs)
    for start in range(0, len(runs), 7):
        store(shuffled, *runs[start : start + 7])
        shuffled.analyse()

    assert conclusions(shuffled) == conclusions(in_order) != []
    for device in ("h100", "b200"):
        assert shuffled.points("a", device=device) == in_order.points("a", device=device)


@pytest.mark.slow
def test_analysing_new_runs_in_a_long_history_gives_what_starting_over_would(api):
    length = 2 * MARGIN
    levels = steps((1.0, 60), (1.3, length - 80), (1.0, 10), (1.6, 10))
    runs = [make_run(n, result(value=noisy(level, n))) for n, level in enumerate(levels)]
    api.push(map(commit, range(length)), main=sha(length - 1))
    late = [runs.pop(60), runs.pop(MARGIN)]
    store(api, *runs[:-24])
    for run in (*runs[-24:], *late):
        api.analyse()
        store(api, run)
    incremental = api.incidents()
    assert [(listed["first_bad"], listed["state"]) for listed in incremental] == [
        (sha(60), "recovered"),
        (sha(length - 10), "open"),
    ]
    reanalyse(api)
    assert api.incidents() == incremental
