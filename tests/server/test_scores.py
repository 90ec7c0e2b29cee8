"""The score: what moves it, and what must never move it."""

import pytest

from support.api import commit, make_run, result, sha
from support.surfaces import store


def scores(api, **query):
    return [round(item["score"], 6) for item in api.items("scores", **query)]


def test_it_starts_at_100_and_doubles_when_times_halve_and_rates_double(api):
    def run(number, speed, memory):
        return make_run(
            number,
            result("time", 1 / speed),
            result("rate", speed, unit="GB/s"),
            result("memory", memory, unit="MB"),
            result("peak", memory, control=True),
        )

    store(api, run(0, 1, 1), run(1, 2, 1), run(2, 2, 9))
    items = api.items("scores", limit=2)
    assert [(item["commit"], item["cases"]) for item in items] == [(sha(n), 2) for n in range(3)]
    assert scores(api) == [100, 200, 200]


@pytest.mark.only_on("sqlite")
def test_adding_removing_or_failing_a_case_never_moves_it(api):
    steady = result("steady")
    others = [
        [result("old", 50)],
        [result("old", 50), result("new", 0.01)],
        [result("new", 0.01)],
        [{"suite": "ops", "name": "new", "status": "failed"}],
        [result("new", 0.0001, status="wrong")],
        [result("new", 0)],
        [result("new", 0.01)],
    ]
    store(api, *(make_run(number, steady, *more) for number, more in enumerate(others)))
    assert scores(api) == [100] * 7


@pytest.mark.only_on("sqlite")
def test_a_new_driver_is_marked_and_not_credited_but_the_code_on_both_sides_is(api):
    measured = [(0, 8, "580"), (1, 4, "580"), (2, 40, "590"), (3, 20, "590"), (4, 1, "580")]
    store(api, *(make_run(n, result(value=v), environment={"driver": d}) for n, v, d in measured))
    assert scores(api) == [100, 200, 200, 400, 800]
    marks = [item["environment"] for item in api.items("scores")]
    assert marks == [[], [], ["driver 580 → 590"], [], ["driver 590 → 580"]]


@pytest.mark.only_on("sqlite")
def test_a_commit_that_was_measured_again_under_the_new_driver_keeps_the_next_change(api):
    measured = [(0, 1, "580"), (0, 10, "590"), (1, 5, "590")]
    for hour, (number, value, driver) in enumerate(measured):
        fields = {"environment": {"driver": driver}, "started_at": f"2026-02-01T0{hour}:00:00Z"}
        api.upload(make_run(number, result(value=value), **fields))
    assert scores(api) == [100, 200]


@pytest.mark.only_on("sqlite")
def test_a_broken_build_and_a_nightly_suite_lose_no_change_and_overstate_none(api):
    store(
        api,
        make_run(0, result(value=4), result(suite="nightly", value=4)),
        make_run(1, {"name": "build", "status": "failed"}),
        make_run(2, result(value=1)),
        make_run(3, result(suite="nightly", value=1)),
        make_run(3, result(value=1)),
    )
    assert scores(api) == [100, 200, 400]
    assert scores(api, suite="ops") == [100, 400, 400]
    assert scores(api, suite="nightly") == [100, 400]


@pytest.mark.only_on("sqlite")
def test_a_rerun_a_backfill_and_a_wrong_rerun_show_at_once(api):
    api.push([commit(number) for number in range(71)], main=sha(70))
    store(api, make_run(10, result(value=4)), make_run(70, result(value=2)))
    assert scores(api) == [100, 200]
    store(api, make_run(0, result(value=8)), *(make_run(70, id=name) for name in "ab"))
    assert scores(api) == [100, 200, 800]
    store(api, make_run(10, {"suite": "ops", "name": "add_bias", "status": "wrong"}))
    assert scores(api) == [100, 800]


@pytest.mark.only_on("sqlite")
def test_devices_are_scored_apart_and_a_misspelt_name_is_refused(api):
    store(api, *(make_run(n, result(value=v**n), device=f"gpu{v}") for n in (0, 1) for v in (1, 2)))
    assert scores(api) == [100, 100, 100, 50]
    assert scores(api, device="gpu2") == [100, 50]
    refused = api.request("GET", "scores", params={"suite": "opz"})
    assert (refused.status_code, "did you mean 'ops'" in refused.text) == (404, True)


@pytest.mark.only_on("sqlite")
def test_work_that_vanishes_earns_nothing_but_the_fix_of_a_hang_is_credited(api):
    times = [1, 1e-5, 2e-5, 4, 10_000, 1]
    store(api, *(make_run(at, result("steady"), result("odd", ms)) for at, ms in enumerate(times)))
    assert scores(api) == [100, 100, 100, 50, 1, 100]
