"""Order comes from git."""

from datetime import UTC, datetime, timedelta

import pytest

from opwatch.services.access import tokens
from support.api import START, commit, make_run, result, sha
from support.pages import HOME, data


def named(name, *parents, hour=None):
    """A commit off the straight history."""
    time = {} if hour is None else {"committed_at": (START + timedelta(hours=hour)).isoformat()}
    return {"sha": sha(name), "parents": [sha(parent) for parent in parents]} | time


def charted(api, *labels, branch=None):
    return [point["commit"] for point in api.points(branch=branch)] == [
        sha(label) for label in labels
    ]


def test_order_is_ancestry_even_when_dates_run_backwards(api):
    backwards = [named("a", hour=9), named("b", "a", hour=5), named("c", "b", hour=1)]
    api.upload(*(make_run(backwards[index]) for index in (2, 0, 1)))
    api.upload(make_run(backwards[0], id="rerun"))
    assert charted(api, "a", "b", "c")


def test_labels_are_ordered_by_time_and_never_as_text(api):
    for number in (100, 98, 101, 99):
        api.upload(make_run({"sha": str(number)}, started_at=f"2026-01-01T00:00:{number - 90:02}Z"))
    api.upload(*(make_run({"sha": f"r{n}"}, started_at="2026-02-01T00:00:00Z") for n in (10, 9)))
    assert [point["commit"] for point in api.points()] == ["98", "99", "100", "101", "r9", "r10"]


def test_other_branches_stay_off_the_chart_and_share_its_past(api):
    api.upload(*map(make_run, range(3)), make_run(named("pr", 1, hour=9), branch="pull/7"))
    assert charted(api, 0, 1, 2)
    assert charted(api, 0, 1, "pr", branch="pull/7")
    missing = api.request("GET", "series/1/points", params={"branch": "pull/77"})
    assert (missing.status_code, "'pull/7'" in missing.json()["detail"]) == (404, True)


def test_a_run_counts_on_every_branch_whose_line_holds_its_commit(api):
    api.upload(make_run(0), make_run(1, branch="topic"), make_run(named("side", 0), branch="side"))
    api.push([named("merge", 1, "side")], main=sha("merge"))
    assert charted(api, 0, 1)


def test_after_a_force_push_the_chart_follows_the_new_line(api):
    api.upload(*(make_run(number, id=f"old{number}") for number in range(4)))
    api.push([named("redo", 1, hour=2)], main=sha("redo"))
    assert charted(api, 0, 1)
    api.upload(make_run(named("redo", 1, hour=2)), make_run(3, id="late"))
    assert charted(api, 0, 1, "redo")
    assert api.http.get("/api/v1/runs/old3").status_code == 200


def test_a_run_of_an_unknown_commit_moves_the_head_past_the_one_that_was_set(api):
    api.push(map(commit, range(2)), main=sha(1))
    api.upload(make_run(2), make_run(0))
    assert charted(api, 0, 2)


def test_where_the_line_breaks_off_other_commits_precede_it_by_time(api):
    shallow = [{key: commit(n)[key] for key in ("sha", "committed_at")} for n in range(8)]
    api.upload(*(make_run(shallow[number]) for number in (3, 1, 7)), make_run(6), make_run(2))
    api.push([shallow[5], commit(6)], main=sha(6))
    assert charted(api, 1, 2, 3, 6)


def test_a_shallow_edge_sent_as_a_root_is_mended_by_its_parents(api):
    api.upload(make_run(commit(1) | {"parents": []}), make_run(0), make_run(1))
    assert charted(api, 0, 1)


def test_parents_that_form_a_cycle_do_no_harm(api):
    api.upload(make_run(named("a", "b", hour=1)), make_run(named("b", "a", hour=2)))
    assert charted(api, "a", "b")
    assert api.incidents() == []


def test_the_default_branch_is_main_if_seen_and_else_the_first_that_lasts(api):
    def default():
        return api.get("")["default_branch"]

    api.upload(make_run(named("pr", 0), branch="pull/1"), make_run(0, branch="trunk"))
    api.upload(make_run(1, branch=None))
    assert default() == "trunk"
    assert charted(api, 0, 1)
    api.upload(make_run(2, branch="master"))
    assert default() == "master"
    api.configure(default_branch="trunk")
    assert charted(api, 0, 1)


@pytest.mark.slow
def test_a_large_graph_is_ordinary(api):
    size = 100_000 if api.http.app.state.database.is_sqlite else 5_000
    graph = [{"sha": sha(n), "parents": [sha(n - 1)] if n else []} for n in reversed(range(size))]
    api.push(graph, main=sha(size - 1))
    api.upload(*(make_run({"sha": sha(number)[:12]}) for number in (size - 1, 5)))
    assert charted(api, 5, size - 1)
    assert api.get("gate", head="main")["devices"][0]["distance"] == size - 7


def test_an_imported_history_that_git_does_not_know_stays_before_the_root(api):
    api.upload(make_run({"sha": "v1"}, started_at="2025-01-01T00:00:00Z"), make_run(2))
    api.push(map(commit, range(3)))
    assert [point["commit"] for point in api.points()] == ["v1", sha(2)]


FUTURE = 24 * 365 * 70


@pytest.mark.parametrize("head_was_set", [False, True])
def test_a_dropped_commit_that_is_dated_in_the_future_is_not_the_head(api, head_was_set):
    api.upload(make_run(0), make_run(1))
    postdated = named("postdated", 1, hour=FUTURE)
    if head_was_set:
        api.push([postdated], main=sha("postdated"))
    else:
        api.upload(make_run(postdated))
    assert api.get("")["head"] == sha("postdated")
    api.upload(make_run(2), make_run(3))
    assert charted(api, 0, 1, 2, 3)


def test_a_force_push_to_a_commit_that_is_dated_in_the_future_is_followed(api):
    api.upload(*map(make_run, range(3)), make_run(named("redo", 1, hour=FUTURE)))
    assert charted(api, 0, 1, "redo")


def timed_run(number, device, hours_off=0, value=1.0):
    """A commit without parents or a date, measured ten minutes after the one before."""
    at = START + timedelta(minutes=10 * number, hours=hours_off)
    measured = result(value=value)
    return make_run({"sha": sha(number)}, measured, device=device, started_at=at.isoformat())


@pytest.mark.parametrize("hours_off", [-1, 5])
@pytest.mark.parametrize(("h100_every", "pi5_every"), [(1, 3), (2, 3), (3, 2)])
def test_a_wrong_clock_does_not_reorder_commits(api, hours_off, h100_every, pi5_every):
    api.upload(*(timed_run(number, "pi5", hours_off) for number in range(0, 20, pi5_every)))
    api.upload(*(timed_run(number, "h100") for number in range(0, 20, h100_every)))
    case = api.series()[0]["case"]
    traces = data(api.http, f"{HOME}/cases/{case}")["traces"]
    drawn = sorted({(dot["x"], dot["commit"]) for trace in traces for dot in trace["points"]})
    measured = [n for n in range(20) if n % h100_every == 0 or n % pi5_every == 0]
    assert [commit for _, commit in drawn] == list(map(sha, measured))


def test_a_device_that_doubled_is_affected_although_its_clock_is_behind(api):
    for number in range(44):
        value = (2 if number >= 30 else 1) * (1 + number % 3 / 500)
        api.upload(timed_run(number, "h100", value=value))
        if number % 2 == 0:
            api.upload(timed_run(number, "pi5", -1, value))
    [incident] = api.incidents()
    assert incident["first_bad"] == sha(30)
    assert {change["series"]["device"] for change in incident["changes"]} == {"h100", "pi5"}


@pytest.mark.parametrize("year", [1970, 2099])
def test_a_run_from_a_clock_that_was_never_set_goes_where_it_arrived(api, year):
    api.upload(timed_run(0, "h100"))
    api.upload(make_run({"sha": sha(1)}, started_at=f"{year}-01-01T00:00:00Z"))
    api.upload(make_run({"sha": sha(2)}))
    assert charted(api, 0, 1, 2)


@pytest.mark.parametrize(("year", "made"), [(1970, None), (2016, datetime.now(UTC))])
def test_a_new_run_from_a_wrong_clock_is_not_pruned(api, year, made):
    tip = {"sha": sha("tip"), "committed_at": made and made.isoformat()}
    dated = {"branch": "topic", "started_at": f"{year}-01-01T00:00:00Z"}
    api.upload(make_run(0), make_run(tip, result(samples=[1.0, 1.1]), **dated))

    def effects(days):
        query = {"samples_days": days, "branches_days": days}
        return api.request("POST", "prune", params=query).json()["effects"]

    assert (len(effects(30)), len(effects(0))) == (0, 2)


def test_two_projects_can_use_one_run_id(api):
    runs = [make_run(0, id="nightly", project=name) for name in ("ggml", "other")]
    receipts = [api.post_run(run) for run in runs]
    assert [receipt.status_code for receipt in receipts] == [201, 201]
    assert [api.post_run(run).status_code for run in runs] == [200, 200]
    assert api.post_run(make_run(1, id="nightly", project="other")).status_code == 409

    assert receipts[0].json()["url"].endswith("/api/v1/runs/nightly")
    urls = [receipt.json()["url"] for receipt in receipts]
    assert [api.http.get(url).json()["project"] for url in urls] == ["ggml", "other"]
    assert all(api.http.get(receipt.json()["page"]).is_success for receipt in receipts)


def test_a_shared_run_id_gives_a_reader_the_run_of_its_own_project(api, open_api, database_url):
    api.upload(*(make_run(0, id="nightly", project=name) for name in ("ggml", "other")))
    with api.http.app.state.database.write() as db:
        token = tokens.create(db, "reader", "read", "other")
    http = open_api(database_url, token, private=True).http
    assert http.get("/api/v1/runs/nightly").json()["project"] == "other"
    assert http.get("/api/v1/runs/nightly?project=ggml").status_code == 403
