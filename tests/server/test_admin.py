"""Administration through the API."""

from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from opwatch.services.access import tokens
from opwatch.store.schema import metadata
from support.api import START, make_run, result, sha
from support.histories import history, steps
from support.lived_in import administer, off_trunk

one_kind = pytest.mark.only_on("sqlite")
SLOWER = steps((1.0, 10), (1.4, 4))


def values(api, name="add_bias", **filters):
    return [round(point["value"] * 1000, 6) for point in api.points(name, **filters)]


def refused(api, method, path, body=None):
    response = api.request(method, path, json=body, params={"confirm": True})
    assert response.status_code in (404, 409, 422), response.text
    return response.json()["detail"]


def join(api, name, into):
    (source,), (target,) = api.series(name=name), api.series(name=into)
    return "POST", f"series/{source['id']}/join", {"into": target["id"]}


def triaged(api):
    (incident,) = api.incidents()
    return api.send("PATCH", f"incidents/{incident['id']}", {"state": "expected", "note": "Ours."})


def story(incident):
    return [incident[key] for key in ("id", "state", "note", "first_bad")]


def test_a_hidden_run_leaves_points_and_incidents_until_it_is_brought_back(api):
    api.upload(*history({"add_bias": [1.0] * 4}), make_run(4, result(status="wrong"), id="bad"))
    api.upload(make_run(0, result(value=9.0), id="odd"))
    before = api.incidents(kind="wrong_result"), api.points()
    assert (len(before[0]), before[1][0]["runs"]) == (1, 2)
    for run in ("bad", "odd"):
        api.send("PATCH", f"runs/{run}", {"hidden": True})
    assert (api.incidents(), api.points()[0]["runs"]) == ([], 1)
    assert api.http.get("/api/v1/runs/bad").status_code == 200
    for run in ("bad", "odd"):
        api.send("PATCH", f"runs/{run}", {"hidden": False})
    assert (api.incidents(kind="wrong_result"), api.points()) == before


@one_kind
def test_a_renamed_device_keeps_its_incidents_its_patterns_and_its_old_name(api):
    api.configure(muted=["concat@h100"])
    api.upload(*history({"add_bias": SLOWER, "concat": steps((1.0, 6), (2.0, 8))}))
    api.send("POST", "acceptances", {"commit": sha(14), "series": "add_bias@h100"})
    before = triaged(api)
    api.send("PATCH", "devices", {"device": "h100", "name": "lab3"})
    api.upload(make_run(14, result(value=3.0), device="h100"))
    (after,) = (listed for listed in api.incidents() if listed["first_bad"] != sha(14))
    assert (story(after), after["devices"]) == (story(before), ["lab3"])
    assert [listed["name"] for listed in api.items("devices")] == ["lab3"]
    assert len(api.points(device="h100")) == len(api.points(device="lab3")) == 15
    rows = api.get("gate", head=sha(14))["rows"]
    assert [row["accepted"] for row in rows if row["verdict"] == "regression"] == [True]


@one_kind
def test_a_device_retires_with_its_history_and_cannot_take_anothers_name(api):
    api.upload(make_run(0), make_run(0, device="b200"))
    assert "merge" in refused(api, "PATCH", "devices", {"device": "h100", "name": "b200"})
    assert "did you mean 'h100'" in refused(api, "PATCH", "devices", {"device": "h10", "name": "x"})
    api.send("PATCH", "devices", {"device": "h100", "retired": True})
    assert [listed["retired"] for listed in api.items("devices")] == [True, False]
    assert values(api, device="h100") == [1.0]


def test_merged_devices_have_one_history_with_the_triage_of_both(api):
    api.upload(*history({"add_bias": SLOWER, "only": [1.0] * 14}, device="old"))
    api.upload(*history({"add_bias": steps((None, 14), (1.4, 3))}, device="new"))
    before, (old,) = triaged(api), api.series(name="add_bias", device="old")
    merge = {"device": "old", "into": "new"}
    plan = api.send("POST", "devices/merge", merge)
    assert (plan["applied"], len(api.items("devices"))) == (False, 2)
    assert plan["effects"][0].startswith("Move 28 results from 'old' to 'new', joining 1 series")

    administer(api, "POST", "devices/merge", merge)
    api.upload(make_run(17, result(value=1.4), result("only"), device="old"))
    (after,) = api.incidents()
    assert (story(after), after["devices"]) == (story(before), ["new"])
    assert [len(api.points(name)) for name in ("add_bias", "only")] == [18, 15]
    assert api.get(f"series/{old['id']}")["device"] == "new"
    first = api.items("runs")[-1]
    assert len(api.http.get(f"/api/v1/runs/{first['id']}").json()["results"]) == 2
    assert "one device already" in refused(api, "POST", "devices/merge", merge)


@one_kind
def test_a_merge_that_would_put_one_run_twice_in_a_series_is_refused(api):
    api.upload(make_run(0, result("a")), make_run(1, result("b")))
    administer(api, *join(api, "a", "b"))
    api.upload(make_run(0, result("a"), result("b"), device="old"))
    assert "side by side" in refused(
        api, "POST", "devices/merge", {"device": "old", "into": "h100"}
    )


def test_joined_series_show_the_step_between_them_and_take_later_results(api):
    levels = {
        "gelu": steps((1.0, 3), ("failed", 1), (1.0, 6), (None, 4)),
        "gelu_erf": steps((None, 10), (1.4, 4)),
    }
    api.upload(*history(levels))
    assert api.incidents(kind="regression") == []
    assert (
        "Move 9 results of ops/gelu on h100"
        in api.send(*join(api, "gelu", "gelu_erf"))["effects"][0]
    )
    assert len(api.series()) == 2

    administer(api, *join(api, "gelu", "gelu_erf"))
    api.upload(make_run(14, result("gelu", 1.4)))
    assert [listed["name"] for listed in api.series()] == ["gelu_erf"]
    assert len(api.points("gelu_erf")) == 14
    assert [listed["first_bad"] for listed in api.incidents(kind="regression")] == [sha(10)]
    (row,) = api.items("compare", base=sha(2), head=sha(3))
    assert (row["series"]["name"], row["verdict"]) == ("gelu_erf", "failed")


@one_kind
def test_series_that_cannot_be_one_are_not_joined(api):
    api.upload(
        make_run(0, result("a"), result("b")),
        make_run(1, result("rate", unit="GB/s"), {"name": "broken", "status": "failed"}),
        make_run(1, result("far"), device="b200"),
    )
    causes = {
        "a": "one series already",
        "b": "side by side",
        "rate": "B/s and s",
        "far": "different devices",
        "broken": "only ever failed",
    }
    for other, cause in causes.items():
        assert cause in refused(api, *join(api, "a", other))


@one_kind
@pytest.mark.parametrize("rule", [{"ignored_params": ["nr"]}, {"param_defaults": {"nr": "1"}}])
def test_a_rule_for_a_param_heals_a_history_that_it_had_split(api, rule):
    api.upload(*history({"add_bias": steps((1.0, 10))}, params={"n": 8}))
    api.upload(*history({"add_bias": steps((None, 10), (1.4, 4))}, params={"n": 8, "nr": 1}))
    asked = api.request("PATCH", "settings", json=rule)
    assert (asked.status_code, len(api.series())) == (409, 2)
    assert "Drop params from 1 series" in asked.json()["detail"]

    administer(api, "PATCH", "settings", rule)
    api.upload(make_run(14, result(value=1.4, params={"n": 8, "nr": 1})))
    assert [listed["params"] for listed in api.series()] == [{"n": 8}]
    assert len(api.points()) == 15
    assert [listed["first_bad"] for listed in api.incidents()] == [sha(10)]
    api.configure(**rule)


def test_series_that_were_joined_by_hand_stay_one_under_a_new_rule(api):
    def old(number, **params):
        return make_run(number, result("old", number + 1, params=params))

    api.upload(
        old(0, nr=1), make_run(1, result(value=2)), make_run(2, result(value=3, params={"nr": 1}))
    )
    *others, newest = api.series()
    for other in others:
        administer(api, "POST", f"series/{other['id']}/join", {"into": newest["id"]})
    administer(api, "PATCH", "settings", {"ignored_params": ["nr"]})
    api.upload(old(3, nr=2), make_run(4, result(value=5, params={"nr": 3})))
    assert [listed["params"] for listed in api.series()] == [{}]
    assert values(api) == [1, 2, 3, 4, 5]


@one_kind
def test_a_rule_that_would_fuse_results_of_one_run_changes_nothing(api):
    api.upload(make_run(0, result(params={"n": 1}), result(params={"n": 2})))
    assert "side by side" in refused(api, "PATCH", "settings", {"ignored_params": ["n"]})
    assert (api.get("")["settings"]["ignored_params"], len(api.series())) == ([], 2)


@one_kind
def test_settings_apply_to_the_past_and_leave_the_others_as_they_are(api):
    api.upload(*history({"add_bias": SLOWER}))
    (incident,) = api.incidents()
    api.configure(smallest_change=0.5)
    assert api.incidents() == []
    assert api.configure(muted=["x"])["smallest_change"] == 0.5
    api.configure(smallest_change=0)
    assert api.request("POST", "reanalyse").status_code == 204
    assert api.incidents() == [incident]


def test_pruning_drops_old_samples_and_dead_branches_and_keeps_the_other_points(api):
    old, now = {"started_at": START.isoformat()}, {"started_at": datetime.now(UTC).isoformat()}
    sampled = result(samples=[1.0, 1.1, 1.2])
    api.upload(
        make_run(0, sampled, id="old", **old),
        make_run(1, sampled, branch="merged", **old),
        make_run(2, sampled, id="new", **now),
        make_run(off_trunk("dead", 1), sampled, result("trial"), branch="dead", id="dead", **old),
        make_run(off_trunk("live", 2), sampled, branch="live", **now),
    )

    def kept():
        return api.points(), api.points(branch="live"), api.items("compare", head=sha(1))

    before, days = kept(), {"samples_days": 30, "branches_days": 30}
    samples, branches = administer(api, "POST", "prune", confirm=False, **days)["effects"]
    assert samples.startswith("Delete the samples of 3 runs")
    assert branches == "Delete dead and merged from ggml, with 1 run on no other branch."
    assert len(api.series()) == 2

    administer(api, "POST", "prune", **days)
    assert kept() == before
    assert [listed["name"] for listed in api.series()] == ["add_bias"]
    runs = {name: api.http.get(f"/api/v1/runs/{name}") for name in ("old", "new", "dead")}
    assert [bool(runs[name].json()["results"][0].get("samples")) for name in ("old", "new")] == [
        False,
        True,
    ]
    assert runs["dead"].status_code == 404
    assert administer(api, "POST", "prune", **days)["effects"] == []
    assert "say what to prune" in refused(api, "POST", "prune")


def test_deleting_a_project_leaves_nothing_of_it_and_all_of_the_others(api, database):
    def rows():
        with database.read() as db:
            tables = [table for table in metadata.sorted_tables if table.name != "tokens"]
            return {table.name: db.execute(sa.select(table)).all() for table in tables}

    api.upload(make_run(project="other"))
    api.analyse()
    before = rows()
    with database.write() as db:
        secret = tokens.create(db, "lab", "write", "ggml")
    api.upload(*history({"add_bias": SLOWER}, extra=lambda _: {"bench": "ops"}))
    offers = [{"device": "h100", "bench": "ops"}]
    api.send("PUT", "agents/one", {"host": "lab3", "branch": "main", "offers": offers})
    api.send("POST", "requests", {"commit": sha(3)})
    api.analyse()
    assert {job["kind"] for job in api.items("jobs")} == {"request", "confirm"}

    assert "14 runs, 14 results" in api.send("DELETE", "", None)["effects"][0]
    assert len(api.points()) == 14
    administer(api, "DELETE", "")
    assert rows() == before
    stale = {"Authorization": f"Bearer {secret}"}
    assert api.http.post("/api/v1/runs", json=make_run(), headers=stale).status_code == 401
    api.upload(make_run(0))
    assert values(api) == [1.0]


@one_kind
def test_a_backup_needs_an_admin_of_every_project_and_is_a_database(
    api, database, open_api, tmp_path
):
    api.upload(make_run())
    with database.write() as db:
        limited = {"Authorization": f"Bearer {tokens.create(db, 'ours', 'admin', 'ggml')}"}
    assert api.http.get("/api/v1/backup", headers=limited).status_code == 403
    (tmp_path / "backup.db").write_bytes(api.http.get("/api/v1/backup").content)
    token = api.http.headers["Authorization"].split()[1]
    assert values(open_api(f"sqlite:///{tmp_path}/backup.db", token)) == [1.0]
