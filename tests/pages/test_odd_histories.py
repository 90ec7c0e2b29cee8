"""What pages say of failed results, several benches on a device, and other untidy histories."""

import pytest

from support.api import commit, make_run, result, sha
from support.histories import history, steps
from support.lived_in import administer
from support.pages import HOME, data, read

on_sqlite = pytest.mark.only_on("sqlite")

FAILED = {"suite": "ops", "name": "add_bias", "status": "failed"}


def test_a_failed_result_links_to_the_timeline_that_marks_it(api):
    api.upload(make_run(0), make_run(1, FAILED, id="failed"), make_run(1, FAILED, device="pi"))
    page = read(api.http.get(f"{HOME}/runs/failed"))
    [link] = [link for link in page.values("href") if "/cases/" in link]
    traces = data(api.http, link)["traces"]
    statuses = [[dot["status"] for dot in trace["points"]] for trace in traces]
    assert statuses == [["ok", "failed"], ["failed"]]


def test_a_case_keeps_its_address_when_it_is_mended_or_joined(api):
    api.upload(make_run(0, FAILED, result("old")), make_run(1, FAILED, result("new")))
    mended, old, new = (api.series(name=name)[0] for name in ("add_bias", "old", "new"))
    api.upload(make_run(2))
    administer(api, "POST", f"series/{old['id']}/join", {"into": new["id"]})

    [trace] = data(api.http, f"{HOME}/cases/{mended['case']}")["traces"]
    assert [dot["status"] for dot in trace["points"]] == ["failed", "failed", "ok"]
    page = read(api.http.get(f"{HOME}/cases/{old['case']}", params={"series": old["id"]}))
    ticked = [attributes["value"] for _, attributes in page.elements if "checked" in attributes]
    assert ticked == [str(new["id"])]
    api.upload(make_run(project="other"))
    assert api.http.get(f"/p/other/cases/{old['case']}").status_code == 404


@on_sqlite
def test_the_run_before_is_of_the_same_bench_although_all_take_one_control(api):
    control = result("copy", suite="peak", control=True)
    for number in range(2):
        for bench in ("ops", "model"):
            measured = result(bench, 1.0 + number)
            api.upload(make_run(number, measured, control, bench=bench, id=f"{bench}-{number}"))
    view = data(api.http, f"{HOME}/runs/ops-1")
    assert (view["previous"]["id"], view["readings"][0]["ratio"]) == ("ops-0", 2)


@on_sqlite
def test_the_run_before_a_failure_is_not_an_older_failure(api):
    for number, measured in enumerate((FAILED, result(), FAILED)):
        api.upload(make_run(number, measured, id=f"run-{number}"))
    assert data(api.http, f"{HOME}/runs/run-2")["previous"]["id"] == "run-1"


@on_sqlite
def test_only_a_series_that_changes_its_epoch_is_marked(api):
    for number in range(4):
        for backend, toolkit in (("cuda", "12.8" if number < 3 else "13.0"), ("vulkan", "1.4")):
            run = make_run(number, result(backend=backend), environment={"toolkit": toolkit})
            early_failure = make_run(number, FAILED | {"backend": backend})
            api.upload(early_failure if number == 1 else run)
    marks = data(api.http, f"{HOME}/cases/{api.series()[0]['case']}")["epochs"]
    assert marks == [{"x": 3, "device": "h100", "difference": ["toolkit 12.8 → 13.0"]}]


@on_sqlite
def test_a_level_that_is_cut_at_both_ends_does_not_slope_backwards(api):
    api.upload(*history({"add_bias": steps((1.0, 8), (2.0, 24), (4.0, 8))}))
    api.analyse()
    address = f"{HOME}/cases/{api.series()[0]['case']}"
    _, whole, _ = data(api.http, address)["traces"][0]["levels"]
    [cut] = data(api.http, address, **{"from": sha(15), "to": sha(20)})["traces"][0]["levels"]
    assert whole["first"] != whole["last"]
    assert cut["first"] == cut["last"] == pytest.approx((whole["first"] + whole["last"]) / 2)


@on_sqlite
def test_a_device_is_faster_by_its_times_and_rates_alone(api):
    for device, time, allocations in (("a", 1.0, 90.0), ("b", 4.0, 3.0)):
        counted = result("decode", allocations, unit="allocs", better="lower")
        api.upload(make_run(0, result("decode", time, unit="ms/token"), counted, device=device))
    assert "b is 4.0× slower than a" in read(api.http.get(f"{HOME}/compare-devices")).text


@on_sqlite
def test_an_incident_quotes_its_own_fault_from_the_run_that_had_it(api):
    other = result(params={"k": 1}, status="failed", message="out of memory")
    right = result(params={"k": 2})
    wrong = right | {"status": "wrong", "message": "off by 0.5"}
    api.upload(*(make_run(number, other, right) for number in range(3)))
    api.upload(make_run(3, other, wrong, id="wrong"), make_run(3, other, right, id="rerun"))
    [incident] = api.incidents(kind="wrong_result")
    view = data(api.http, f"{HOME}/incidents/{incident['id']}")
    assert (view["run"], view["message"]) == ("wrong", "off by 0.5")


@on_sqlite
def test_a_sparkline_marks_only_the_builds_that_broke(api):
    broken = {"name": "build", "status": "failed"}
    api.upload(make_run(0), make_run(1), make_run(2, broken), make_run(3, broken))
    api.analyse()
    [headline] = data(api.http, HOME)["incidents"]["items"]
    assert (headline["before"], headline["after"]) == ([0, 0], [None, None])


@on_sqlite
def test_a_report_admits_that_it_does_not_know_the_whole_range(api):
    for number, status in enumerate(("ok", "ok", "wrong")):
        api.upload(make_run(commit(10 * number) | {"parents": None}, result(status=status)))
    assert api.incidents()[0]["commits"] is None
    assert "which may hold others" in api.http.get(f"{HOME}/incidents/1/report.md").text


@on_sqlite
def test_the_overview_lists_every_incident_in_its_data(api, monkeypatch):
    monkeypatch.setattr("opwatch.services.views.overview._INCIDENTS", 1)
    api.upload(*history({"a": [1.0, "wrong", "wrong"], "b": [1.0, 1.0, "failed"]}))
    api.analyse()
    assert len(data(api.http, HOME)["incidents"]["items"]) == 2
    links = read(api.http.get(HOME)).values("href")
    assert len([link for link in links if "/incidents/" in link]) == 1


@on_sqlite
def test_a_long_queue_does_not_hide_the_jobs_that_ended(api, monkeypatch):
    monkeypatch.setattr("opwatch.services.views.lab._LISTED", 2)
    api.push(map(commit, range(6)), main=sha(5))
    offers = [{"device": "h100", "bench": "ops"}]
    api.send("PUT", "agents/lab3", {"host": "lab3", "branch": "main", "offers": offers})
    for number in range(1, 6):
        api.send("POST", "requests", {"commit": sha(number)})
    first, second, *_ = sorted(job["id"] for job in api.items("queue"))
    for job in (second, first):
        api.send("POST", f"jobs/{job}/cancel", {})
    assert [job["id"] for job in data(api.http, f"{HOME}/lab")["finished"]] == [first, second]


@on_sqlite
def test_a_command_keeps_its_tabs_and_lines_but_no_other_control_code(api):
    command = {"command": "make \\\n\tbench\x1b[2J"}
    api.upload(*history({"add_bias": [1.0, "wrong"]}, extra=lambda _: command))
    api.analyse()
    assert "make \\\n\tbench\\x1b[2J\n" in api.http.get(f"{HOME}/incidents/1/report.md").text


@on_sqlite
def test_a_long_number_is_not_taken_for_a_hash(api):
    facts = {"conditions": {"free_bytes": 137438953472}, "build": {"hash": sha("build")}}
    api.upload(make_run({"sha": "202605201231"}, id="run", **facts))
    text = read(api.http.get(f"{HOME}/runs/run")).text
    assert all(part in text for part in ("202605201231 on", "free_bytes 137438953472"))
    assert f"hash {sha('build')[:7]} " in text


@on_sqlite
def test_a_value_too_small_for_ratios_counts_as_zero(api):
    values = [1.0] * 12 + [5e-324] * 12
    api.upload(*(make_run(n, result(value=seconds, unit="s")) for n, seconds in enumerate(values)))
    api.analyse()
    assert api.points()[-1]["value"] == 0
    read(api.http.get(f"{HOME}/cases/{api.series()[0]['case']}?values=relative&scale=log"))
