"""A run that drops a series and starts a look-alike: the warning, the page and the join."""

import shlex

import pytest

from opwatch.services.access import tokens
from support.api import commit, make_run, result, sha
from support.pages import HOME, data, read, sign_in
from support.result_files import text

on_sqlite = pytest.mark.only_on("sqlite")
SPLITS = f"{HOME}/splits"


def warnings(api, at, *results, **fields):
    response = api.post_run(make_run(at, *results, **fields))
    assert response.is_success, response.text
    return response.json()["warnings"]


def listed(api):
    return [(split["old"]["id"], split["new"]["id"]) for split in data(api.http, SPLITS)["items"]]


@on_sqlite
@pytest.mark.parametrize(
    ("old", "new", "difference"),
    [
        ({"params": {"n": 1}}, {"params": {"n": 1, "fa": -1}}, "the param fa"),
        ({"params": {"n": 1, "fa": 1}}, {"params": {"n": 1}}, "the param fa"),
        ({"params": {"n": 1, "at": "0x1"}}, {"params": {"n": 1, "at": "0x2"}}, "the param at"),
        ({"params": {"mmap": 0}}, {"params": {"load": "none"}}, "the params load, mmap"),
        ({"name": "copy/64"}, {"name": "copy/64/real_time"}, "the end of the name"),
        ({"name": "Copy-8"}, {"name": "Copy"}, "the end of the name"),
        ({"name": "Copy-8"}, {"name": "Copy-16"}, "the end of the name"),
        ({"name": "Copy"}, {"name": "copy"}, "letter case"),
        ({"backend": "Torch"}, {"backend": "torch"}, "letter case"),
        ({"backend": "Triton"}, {"backend": "Triton [FP16]"}, "the end of the backend"),
        ({"backend": "ggml-cuda"}, {"backend": "ggml-cpu"}, None),
        ({"name": "copy"}, {"name": "scan"}, None),
        ({"params": {"n": 1, "m": 1}}, {"params": {"n": 2, "m": 2}}, None),
        ({"params": {"n": 1}}, {"params": {"n": 2}, "version": "2"}, None),
        ({"params": {"n": 1}}, {"params": {"n": 2}, "backend": "cuda"}, None),
    ],
)
def test_an_upload_warns_of_a_look_alike(api, old, new, difference):
    assert warnings(api, 0, result(**old)) == []
    said = warnings(api, 1, result(**new))
    assert [f"differs only in {difference}." in warning for warning in said] == [True] * bool(
        difference
    )


@on_sqlite
def test_a_renamed_param_is_paired_by_its_values(api):
    api.upload(make_run(0, *(result(params={"size": n}) for n in (64, 128))))
    api.upload(make_run(1, *(result(params={"n": n}) for n in (32, 128, 64))))
    items = data(api.http, SPLITS)["items"]
    pairs = {(split["old"]["params"]["size"], split["new"]["params"]["n"]) for split in items}
    assert len(pairs) == 2
    assert all(old == new for old, new in pairs)


@on_sqlite
def test_a_case_that_is_only_added_or_comes_in_another_file_is_no_split(api):
    small, large, huge = (result(params={"n": n}) for n in (1, 2, 3))
    api.upload(make_run(0, small))
    assert warnings(api, 1, small, large) == []
    assert warnings(api, 2, huge)
    api.upload(make_run(2, small, large))
    assert listed(api) == []


def test_the_pages_show_a_split_until_an_admin_joins_it(api, database):
    api.upload(
        make_run(0, result(value=1)), make_run(1, result(value=2, params={"fa": -1}), id="new")
    )
    old, new = api.series()
    for page in ("", "/runs/new", f"/cases/{old['case']}", f"/cases/{new['case']}"):
        assert "may have split in two" in read(api.http.get(HOME + page)).text

    admin = api.http.headers["Authorization"].removeprefix("Bearer ")
    with database.write() as db:
        writer = tokens.create(db, "ci", "write")
    for token, status in ((writer, 403), (admin, 303)):
        sign_in(api.http, token)
        csrf = read(api.http.get(SPLITS)).fields["csrf"]
        form = {"csrf": csrf, f"{old['id']}-{new['id']}": "on"}
        assert api.http.post(SPLITS, data=form, follow_redirects=False).status_code == status

    assert [point["value"] for point in api.points()] == [0.001, 0.002]
    assert listed(api) == []
    assert "may have split" not in read(api.http.get(f"{HOME}/cases/{new['case']}")).text
    assert api.http.post(SPLITS, data=form).status_code == 409


@on_sqlite
def test_an_older_commit_that_is_measured_later_has_the_series_that_ends(api):
    api.push([commit(0), commit(1)], main=sha(1))
    api.upload(make_run(1, result(params={"fa": -1})), make_run(0))
    newer, older = api.series()
    assert listed(api) == [(older["id"], newer["id"])]


@on_sqlite
def test_a_new_column_of_llama_bench_comes_with_the_setting_that_joins_every_series(api):
    before = text("llama-bench.jsonl")
    after = before.replace('"avg_ts"', '"new_knob": 4, "avg_ts"')
    api.request("POST", "imports", content=before, params={"commit": "r1"})
    answer = api.request("POST", "imports", content=after, params={"commit": "r2"}).json()
    (warning,) = answer["warnings"]
    assert shlex.split(warning.split("`")[1])[-1] == 'param_defaults={"new_knob": 4}'
    body = {"param_defaults": {"new_knob": 4}}
    assert api.request("PATCH", "settings", json=body, params={"confirm": True}).is_success
    assert (len(api.series()), listed(api)) == (2, [])
