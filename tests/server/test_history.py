"""Order comes from git."""

from datetime import timedelta

from support.api import START, commit, make_run, sha


def named(name, *parents, hour=None):
    """A commit off the straight history."""
    time = {} if hour is None else {"committed_at": (START + timedelta(hours=hour)).isoformat()}
    return {"sha": sha(name), "parents": [sha(parent) for parent in parents]} | time


def charted(api, *labels, branch=None):
    return [point["commit"] for point in api.points(branch=branch)] == [
        sha(each) for each in labels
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


def test_a_large_graph_is_ordinary(api):
    size = 100_000 if api.http.app.state.database.is_sqlite else 5_000
    graph = [{"sha": sha(n), "parents": [sha(n - 1)] if n else []} for n in reversed(range(size))]
    api.push(graph, main=sha(size - 1))
    api.upload(*(make_run({"sha": sha(number)[:12]}) for number in (size - 1, 5)))
    assert charted(api, 5, size - 1)
    assert api.get("gate", head="main")["devices"][0]["distance"] == size - 7
