"""What each page says."""

import csv
import io
import statistics
from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree

import pytest
import sqlalchemy as sa

from support.api import commit, make_run, result, sha
from support.histories import history, steps
from support.pages import FIRST_BAD, HOME, LAST_GOOD, addresses, data, read, tell_story

on_sqlite = pytest.mark.only_on("sqlite")


def timeline(api, name="add_bias"):
    return f"{HOME}/cases/{api.series(name=name)[0]['case']}"


def drawn(figure, name):
    return next(trace for trace in figure["data"] if trace["name"] == name)


@pytest.mark.slow
def test_every_page_has_its_data_and_marks_a_simulated_project(api):
    tell_story(api)
    api.configure(simulated=True)
    for address in addresses(api):
        assert "Simulated data" in read(api.http.get(address)).text
        query = "&" if "?" in address else "?"
        assert api.http.get(f"{address}{query}format=json").json()["simulated"] is True
        table = csv.DictReader(io.StringIO(api.http.get(f"{address}{query}format=csv").text))
        is_empty = address.endswith(("/lab", "/curves", "/splits"))
        assert [row["simulated"] for row in table][:1] == ([] if is_empty else ["True"])
    assert "Simulated data" in read(api.http.get(f"{HOME}/incidents/9"), 404).text
    assert "Simulated data" in api.http.get(f"{HOME}/incidents/1/report.md").text
    assert "Simulated" in read(api.http.get("/")).text
    badge = ElementTree.fromstring(api.http.get(f"{HOME}/badge.svg").text)
    assert badge.get("aria-label") == "perf (simulated): 1 regression"


@on_sqlite
def test_an_empty_server_shows_how_to_send_the_first_run(api):
    assert "OPWATCH_URL=http://testserver export" in read(api.http.get("/")).text


@on_sqlite
@pytest.mark.parametrize(
    "run",
    [
        make_run(0, result(value=0.0)),
        make_run(0, result(value=-1.0, samples=[-1.0, -1.0])),
        make_run(0, {"name": "build", "status": "failed", "message": "no compiler"}),
        make_run(commit(0) | {"dirty": True}),
        make_run(commit(0) | {"committed_at": "9999-12-31T23:59:59Z"}),
        make_run({"sha": "../v1/2"}, device="rack/1?"),
    ],
    ids=["zero", "negative", "broken build", "dirty", "last date", "slashes"],
)
@pytest.mark.slow
def test_every_link_works_after_one_odd_run(api, run):
    api.upload(run)
    api.analyse()
    waiting, seen = ["/"], set()
    while waiting:
        if (address := waiting.pop()) not in seen:
            seen.add(address)
            response = api.http.get(address)
            assert response.status_code == 200, address
            if response.headers["content-type"].startswith("text/html"):
                page = read(response)
                links = page.values("href") + page.values("data-source")
                waiting += [link for link in links if link.startswith("/p/")]
    assert {"cases", "runs", "commits", "devices"} <= {p for a in seen for p in a.split("/")}


@on_sqlite
def test_the_overview_links_each_case_before_analysis_has_run(api):
    api.upload(make_run(0, result("add_bias"), result("concat")))
    page = read(api.http.get(HOME))
    for name in ("add_bias", "concat"):
        assert f"ops/{name}" in page.text
        assert timeline(api, name) in page.values("href")
    assert ("not analysed yet" in page.text, "Nothing needs" in page.text) == (True, False)
    api.analyse()
    page = read(api.http.get(HOME))
    assert ("not analysed yet" in page.text, "Nothing needs" in page.text) == (False, True)


def test_incidents_rank_by_kind_and_then_by_what_remains(api):
    levels = {
        "mostly_mended": steps((1.0, 15), (2.0, 20), (1.2, 25)),
        "slower": steps((1.0, 25), (1.3, 35)),
        "faster": steps((3.0, 45), (1.0, 15)),
        "broken": steps((1.0, 55), ("wrong", 5)),
    }
    api.upload(*history(levels))
    api.analyse()
    view = data(api.http, HOME)
    names = [i["incident"]["changes"][0]["series"]["name"] for i in view["incidents"]["items"]]
    assert names == ["broken", "slower", "mostly_mended", "faster"]
    assert view["cases"]["items"][0][0]["status"] == "wrong"
    assert data(api.http, f"{HOME}/incidents", kind="wrong_result")["paging"]["total"] == 1
    assert "1 wrong result" in api.http.get(f"{HOME}/badge.svg").text


@on_sqlite
def test_a_rate_that_falls_is_slower(api):
    runs = history({"decode": steps((300.0, 20), (100.0, 10))}, unit="tokens/s")
    runs[-1]["results"][0]["value"] = 100.0
    api.upload(*runs)
    api.analyse()
    assert "3.0× slower 100 tokens/s" in read(api.http.get(HOME)).text


@on_sqlite
def test_a_device_that_the_project_left_behind_is_quiet(api):
    now = datetime.now(UTC)
    for device, days in (("awake", 0), ("asleep", 10)):
        api.upload(make_run(0, device=device, started_at=(now - timedelta(days)).isoformat()))
    text = read(api.http.get(HOME)).text
    assert "asleep has gone quiet. Its last run was 10 d ago." in text
    assert "awake has gone quiet" not in text


@on_sqlite
def test_an_incident_gives_its_range_samples_command_and_report(api):
    tell_story(api)
    api.configure(repository_url="https://forge.example/ggml.git")
    page = read(api.http.get(f"{HOME}/incidents/1"))
    assert api.incidents()[0]["summary"] in page.text
    assert "Affected b200 Unaffected h100" in page.text
    forge = [link for link in page.values("href") if "forge.example" in link]
    assert forge == [f"https://forge.example/ggml/commit/{sha(n)}" for n in (30, 29)]
    assert f"git checkout {FIRST_BAD[:12]} # after ( cd out && make ) ./bench --all" in page.text
    before, after = (drawn(page.figures[1], side)["x"] for side in ("before", "after"))
    assert before == pytest.approx([412] * 3, rel=0.04)
    assert after == pytest.approx([536] * 3, rel=0.04)
    report = api.http.get(f"{HOME}/incidents/1/report.md").text
    assert "| `ops/add_bias` | `b200` |" in report
    assert f"http://testserver{HOME}/incidents/1" in report


def test_the_chart_and_the_api_agree_on_points_levels_verdict_and_baseline(api):
    tell_story(api)
    rows = api.get("compare", base=LAST_GOOD, head=FIRST_BAD)["items"]
    assert data(api.http, f"{HOME}/compare", base=LAST_GOOD, head=FIRST_BAD)["rows"] == rows
    row = rows[0]
    page = read(api.http.get(f"{HOME}/compare", params={"base": LAST_GOOD, "head": FIRST_BAD}))
    chart = read(api.http.get(next(link for link in page.values("href") if "series=" in link)))
    [figure] = chart.figures

    points = {point["commit"]: point["value"] * 1e6 for point in api.points(device="b200")}
    assert drawn(figure, "b200")["y"][:-1] == pytest.approx(list(points.values()))
    ringed = drawn(figure, "baseline")["y"]
    assert ringed == pytest.approx([points[commit] for commit in row["baseline"]["commits"]])
    assert statistics.median(ringed) == pytest.approx(row["baseline"]["level"] * 1e6)
    [change] = api.incidents()[0]["changes"]
    levels = [y for y in drawn(figure, "level")["y"] if y]
    assert levels[1:3] == pytest.approx([change["before"] * 1e6, change["after"] * 1e6])
    assert f"b200 Regression {row['reason']}" in chart.text


@on_sqlite
def test_a_timeline_is_restored_from_its_address(api):
    tell_story(api)
    query = {"values": "relative", "reference": sha(40), "scale": "log", "from": sha(20)}
    [figure] = read(api.http.get(timeline(api), params=query | {"to": sha(34)})).figures
    line = drawn(figure, "b200")
    assert line["x"] == [*range(20, 35, 2), None]
    assert line["y"][0] == pytest.approx(1 / 1.3, rel=0.04)
    assert figure["layout"]["yaxis"]["type"] == "log"
    assert "Change 20<br>sm_clock_mhz: 1920" in line["hovertext"][0]
    assert line["customdata"][0] == [sha(20), "run-0-20"]


@on_sqlite
def test_a_timeline_marks_epochs_and_faults_and_overlays_a_branch(api):
    levels = {"add_bias": [1.0, 1.0, "failed", 1.0, "wrong", 1.0]}
    api.upload(*history(levels, extra=lambda n: {"environment": {"driver": 580 + 10 * (n > 2)}}))
    api.upload(make_run({"sha": sha("fork"), "parents": [sha(1)]}, branch="pull/7"))
    page = read(api.http.get(timeline(api), params={"branch": "pull/7"}))
    [figure] = page.figures
    assert (drawn(figure, "failed")["x"], drawn(figure, "wrong")["x"]) == ([2], [4])
    trunk, branch = (trace["x"] for trace in figure["data"] if trace["name"] == "h100")
    assert (trunk, branch) == ([0, 1, 2, None, 3, 4, 5, None], [2, None])
    assert "New epoch on h100 driver 580 → 590" in page.text


@on_sqlite
def test_the_chart_is_thinned_but_its_data_is_whole(api, monkeypatch):
    monkeypatch.setattr("opwatch.services.views.timeline.MOST_POINTS", 8)
    api.upload(*history({"add_bias": steps((1.0, 17), (5.0, 1), (1.0, 22))}))
    line = drawn(read(api.http.get(timeline(api))).figures[0], "h100")
    assert 17 in line["x"]
    assert len(line["x"]) <= 9
    assert len(data(api.http, timeline(api))["traces"][0]["points"]) == 40


def test_trends_search_and_filter_cases(api):
    api.upload(make_run(0, result("add_bias", backend="cuda"), result("100%", backend="cpu")))
    api.upload(make_run(0, result("add_res", backend="cpu", suite="other"), device="pi"))

    def names(**query):
        items = data(api.http, f"{HOME}/trends", **query)["items"]
        return [case[0]["series"]["name"] for case in items]

    assert names(q="ADD") == ["add_bias", "add_res"]
    assert names(q="%") == ["100%"]
    assert names(backend="cpu", device="h100") == ["100%"]
    assert names(suite="other") == ["add_res"]


@on_sqlite
def test_devices_are_compared_under_their_roofs(api):
    for device, seconds in (("a", 1.0), ("b", 4.0)):
        kernel = result(value=seconds, unit="s", bytes=10**9, operations=2 * 10**9)
        copy = result("copy", 2e9, suite="peak", unit="B/s", control=True)
        fma = result("fma", 1e10, suite="peak", unit="FLOP/s", control=True)
        api.upload(make_run(0, kernel, copy, fma, device=device))
    page = read(api.http.get(f"{HOME}/compare-devices", params={"commit": sha(0)}))
    assert "b is 4.0× slower than a" in page.text
    dots = drawn(page.figures[0], "a")
    assert (dots["x"], dots["y"]) == ([2], [2e9])
    assert dots["hovertext"][0].endswith("50% of the roof")


def test_a_run_differs_from_the_one_before_it_in_the_history(api):
    for number, driver, value in ((2, "590", 1.5), (1, "580", 1.0), (0, "570", 9.0)):
        fields = {"id": f"run-{number}", "environment": {"driver": driver}}
        api.upload(make_run(number, result(value=value), **fields))
    text = read(api.http.get(f"{HOME}/runs/run-2")).text
    assert "driver 590 was 580" in text
    assert "50% slower" in text
    assert len(data(api.http, f"{HOME}/devices/h100")["epochs"]) == 3


@on_sqlite
def test_errors_are_pages_for_people_and_problems_for_programs(api):
    api.upload(make_run())
    assert "did you mean 'h100'" in read(api.http.get(f"{HOME}/devices/h10"), 404).text
    assert "page: Input should be" in read(api.http.get(f"{HOME}?page=0"), 422).text
    assert "no page at this address" in read(api.http.get("/nowhere"), 404).text
    for address in ("/api/v1/nowhere", f"{HOME}/devices/h10?format=json"):
        assert api.http.get(address).headers["content-type"] == "application/problem+json"


@on_sqlite
@pytest.mark.slow
def test_no_page_needs_more_queries_for_more_data(open_api, new_database_url, database_kind):
    def counts(**size):
        api = open_api(new_database_url(database_kind))
        tell_story(api, **size)
        pages, queries = addresses(api), []

        def count(*_):
            queries[-1] += 1

        api.http.get(HOME)
        sa.event.listen(sa.Engine, "before_cursor_execute", count)
        try:
            for address in pages:
                queries.append(0)
                read(api.http.get(address))
        finally:
            sa.event.remove(sa.Engine, "before_cursor_execute", count)
        return dict(zip(pages, queries, strict=True))

    small = counts()
    more_cases = ("add_bias", *(f"case_{number}" for number in range(12)))
    assert min(small.values()) > 0
    large = counts(devices=("b200", "h100", "orin", "pi"), cases=more_cases, commits=80)
    # These two work out and cache each device by itself, so that a run renews only its own.
    by_device = [f"{HOME}/report", f"{HOME}/noise"]
    assert [large.pop(page) <= 2 * small.pop(page) for page in by_device] == [True, True]
    assert list(large.values()) == list(small.values())
