"""Tags stand for their commits."""

from support.api import commit, make_run, result, sha
from support.commands import opwatch
from support.pages import HOME, data, read


def tag(api, **tags):
    api.send("POST", "commits", {"tags": tags})


def test_a_tag_works_wherever_a_commit_does(api):
    api.upload(*(make_run(number, result(value=1.0 + number)) for number in range(4)))
    tag(api, **{"v1.0": sha(1), "release/2": sha(3)[:9]})

    [row] = api.items("compare", base="v1.0", head="release/2")
    assert row["ratio"] == 2
    assert api.get("gate", head="release/2")["head"] == sha(3)
    assert [run["commit"] for run in api.items("runs", commit="v1.0")] == [sha(1)]
    assert "tagged v1.0" in read(api.http.get(f"{HOME}/commits/v1.0")).text
    api.upload(make_run({"sha": "v1.0"}))
    assert [point["runs"] for point in api.points()] == [1, 2, 1, 1]


def test_a_tag_can_move_and_a_branch_of_its_name_comes_first(api):
    api.upload(*map(make_run, range(3)))
    tag(api, nightly=sha(0), main=sha(0))
    tag(api, nightly=sha(1))
    assert [api.get("gate", head=name)["head"] for name in ("nightly", "main")] == [sha(1), sha(2)]


def test_what_was_measured_under_a_tags_name_moves_to_its_commit(api):
    api.upload(make_run({"sha": "v2"}), make_run({"sha": "v1"}))
    graph = {"commits": list(map(commit, range(4))), "tags": {"v1": sha(1), "v2": sha(3)}}
    api.send("POST", "commits", graph | {"branches": {"main": sha(3)}})
    assert [point["commit"] for point in api.points()] == [sha(1), sha(3)]


def test_tags_in_range_are_marked_on_a_timeline_even_where_nothing_was_measured(api):
    api.push(map(commit, range(9)), main=sha(8))
    api.upload(*map(make_run, (2, 4, 6)))
    tag(api, **{"v0": sha(0), "<b>v1": sha(3), "v2": sha(6)})
    address = f"{HOME}/cases/{api.series()[0]['case']}"
    assert data(api.http, address)["tags"] == [{"x": 3, "name": "<b>v1"}, {"x": 6, "name": "v2"}]
    [figure] = read(api.http.get(address)).figures
    labels = {label["text"]: label["x"] for label in figure["layout"]["annotations"]}
    assert labels == {"&lt;b&gt;v1": 3, "v2": 6}


def test_an_export_holds_the_tags_and_each_runs_own_commit(api, database_url):
    api.upload(make_run(0), make_run(1))
    tag(api, nightly=sha(0))
    api.upload(make_run({"sha": "nightly"}))
    tag(api, nightly=sha(1))
    exported = opwatch(database_url, "export", "--project", "ggml").stdout.encode()
    opwatch(database_url, "import", "--project", "copy", "-", stdin=exported)
    assert api.get("gate", "copy", head="nightly")["head"] == sha(1)
    assert len(api.get("runs", "copy", commit=sha(0))["items"]) == 2
