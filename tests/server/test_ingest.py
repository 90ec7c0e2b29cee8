"""The rules of the run document."""

import gzip
import json

import pytest
import sqlalchemy as sa

from support.api import commit, make_run, result, sha

WHOLE = "7b28f950" + "a" * 32


def refused(response, field, status=422):
    """The cause that a problem document gives for a field."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    (error,) = response.json()["errors"]
    assert error["field"] == field
    return error["message"]


def test_a_run_comes_back_whole_in_base_units(api):
    measured = result(samples=[412, 409, 411], unit="us", params={"batch": 200}, backend="cuda")
    measured |= {"verified": True, "bytes": 1926766592, "details": {"threads": 2}}
    crashed = {"name": "concat", "status": "failed", "message": "SIGSEGV"}
    extras = {"environment": {"os": "Debian"}, "conditions": {"throttled": False}, "bench": "ops"}
    run = make_run(1, measured, crashed, id="first", build={"hash": "abc"}, **extras)

    receipt = api.post_run(run).json()
    assert (receipt["id"], receipt["results"]) == ("first", 2)
    stored = api.http.get(receipt["url"]).json()

    assert {key: stored[key] for key in extras} == extras
    filled = {"unit": "s", "metric": "time", "better": "lower", "status": "ok", "value": 411e-6}
    expected = measured | filled | {"samples": [412e-6, 409e-6, 411e-6]}
    assert stored["results"][0].items() >= expected.items()
    assert stored["results"][1].items() >= crashed.items()
    assert api.post_run(stored).status_code == 200


@pytest.mark.parametrize("identity", [{"id": "mine"}, {}])
def test_a_retried_upload_is_stored_once(api, identity):
    run = make_run(0, result(params={"a": 1, "b": 2}), **identity)
    respelled = make_run(0, result(params={"b": 2, "a": 1}), **identity)
    assert [api.post_run(document).status_code for document in (run, run, respelled)] == [
        201,
        200,
        200,
    ]
    assert [point["runs"] for point in api.points()] == [1]


def test_an_id_cannot_be_used_for_other_samples_of_the_same_median(api):
    first, second = (make_run(0, result(samples=[1, 2, last]), id="mine") for last in (3, 9))
    assert [api.post_run(document).status_code for document in (first, second)] == [201, 409]


def test_an_id_cannot_be_used_for_other_content(api):
    api.upload(make_run(0, result(value=1), id="mine"))
    assert "other content" in refused(
        api.post_run(make_run(0, result(value=2), id="mine")), "id", 409
    )
    assert [point["value"] for point in api.points()] == [0.001]


def test_a_point_is_the_median_of_a_commits_runs(api):
    api.upload(*(make_run(0, result(value=value)) for value in (1, 9, 2)))
    assert [(point["value"], point["runs"]) for point in api.points()] == [(0.002, 3)]


def test_a_change_of_unit_is_no_change(api):
    spellings = [(1500, "ns"), (1.5, "us"), (1.5, "µs"), (1.5, "μs")]
    api.upload(*(make_run(n, result(value=v, unit=u)) for n, (v, u) in enumerate(spellings)))
    assert [point["value"] for point in api.points()] == [1.5e-6] * 4


def test_a_deviation_is_converted_with_its_value(api):
    api.upload(make_run(0, result(value=400, deviation=8, unit="us"), id="first"))
    (stored,) = api.http.get("/api/v1/runs/first").json()["results"]
    assert (stored["value"], stored["deviation"]) == (400e-6, 8e-6)


def test_a_unit_implies_its_metric_and_direction(api):
    api.upload(
        make_run(
            0,
            result("a", 2, unit="GiB/s"),
            result("b", 2, unit="tokens/s"),
            result("c", 2, unit="furlongs", better="higher"),
        )
    )
    assert [(listed["metric"], listed["unit"], listed["better"]) for listed in api.series()] == [
        ("bandwidth", "B/s", "higher"),
        ("rate", "tokens/s", "higher"),
        ("value", "furlongs", "higher"),
    ]
    assert [api.points(name)[0]["value"] for name in "abc"] == [2**31, 2, 2]


@pytest.mark.parametrize(
    ("misfit", "field"),
    [({"unit": "GB/s", "metric": "time"}, "unit"), ({"better": "higher"}, "better")],
)
def test_a_run_that_misfits_one_series_stores_nothing(api, misfit, field):
    api.upload(make_run(0))
    response = api.post_run(make_run(1, result("other"), result(**misfit), device="h100"))
    assert "add_bias" in refused(response, f"results.1.{field}")
    assert [listed["name"] for listed in api.series()] == ["add_bias"]
    assert api.get("")["head"] == sha(0)


def test_the_spelling_of_params_makes_no_new_series(api):
    spellings = [{"n": "8", "fast": True}, {"fast": "true", "n": 8}, {"n": 8.0, "fast": True}]
    api.upload(*(make_run(n, result(params=params)) for n, params in enumerate(spellings)))
    assert [listed["params"] for listed in api.series()] == [{"fast": True, "n": 8}]


def test_backend_variant_version_and_device_each_start_a_series(api):
    others = [result(backend="cuda"), result(variant="clang"), result(version=2)]
    api.upload(make_run(0, result(), *others), make_run(0, device="b200"))
    assert len(api.series()) == 5
    assert len({listed["case"] for listed in api.series()}) == 2
    assert len(api.series(variant="")) == 4
    assert [listed["device"] for listed in api.series(q="B20 ADD_")] == ["b200"]
    assert api.series(q="%") == []


def test_a_project_can_ignore_a_param_or_give_it_a_default(api):
    api.configure(ignored_params=["seed"], param_defaults={"v": 0})
    sent = [{"m": 4}, {"m": 4, "v": "0", "seed": 7}, {"m": 4, "v": 1}]
    api.upload(*(make_run(n, result(params=params), id=str(n)) for n, params in enumerate(sent)))
    assert [listed["params"] for listed in api.series()] == [{"m": 4}, {"m": 4, "v": 1}]
    assert api.http.get("/api/v1/runs/1").json()["results"][0]["params"] == sent[1]


def test_only_the_keys_that_move_speed_start_an_epoch(api):
    base = {"driver": "580", "card": "GPU-1"}
    environments = [base, base | {"os": "new"}, base | {"card": "GPU-2"}, {"driver": "580"}, base]
    api.upload(*(make_run(n, environment=facts) for n, facts in enumerate(environments)))
    epochs = [point["epoch"] for point in api.points()]
    assert [epochs.index(epoch) for epoch in epochs] == [0, 0, 2, 3, 0]


@pytest.mark.parametrize("sent", ["2026-05-20T11:31:40+02:00", "2026-05-20T09:31:40"])
def test_times_are_kept_in_utc(api, sent):
    api.upload(make_run(id="run", started_at=sent))
    assert api.http.get("/api/v1/runs/run").json()["started_at"] == "2026-05-20T09:31:40Z"
    assert api.items("runs")[0]["started_at"] == "2026-05-20T09:31:40Z"


def test_only_ok_results_of_clean_trees_make_points(api):
    statuses = ["ok", "wrong", "failed", "skipped"]
    api.upload(*(make_run(n, result(status=status)) for n, status in enumerate(statuses)))
    api.upload(make_run(commit(0) | {"dirty": True}, result(value=50)))
    assert [(point["commit"], point["value"]) for point in api.points()] == [(sha(0), 0.001)]


@pytest.mark.parametrize(
    "labels",
    [[WHOLE[:7], WHOLE], [WHOLE, WHOLE[:7].upper()], [WHOLE[:7], WHOLE[:9], WHOLE, WHOLE[:8]]],
)
def test_a_short_hash_and_the_whole_one_are_one_commit(api, labels):
    for label in labels:
        api.upload(make_run({"sha": label}))
        api.analyse()
    assert [(point["commit"], point["runs"]) for point in api.points()] == [(WHOLE, len(labels))]


def test_an_ambiguous_short_hash_is_refused(api):
    api.upload(make_run({"sha": WHOLE}), make_run({"sha": WHOLE[:-1] + "b"}))
    assert "ambiguous" in refused(api.post_run(make_run({"sha": WHOLE[:7]})), "commit.sha")


def test_a_revision_number_is_not_the_start_of_a_longer_one(api):
    api.upload(make_run({"sha": 1234567}), make_run({"sha": "12345678"}))
    assert [point["commit"] for point in api.points()] == ["1234567", "12345678"]


BAD_RUNS = [
    (make_run(0, result(samples=[1, float("nan")])), "results.0.samples.1", "finite"),
    (make_run(0, result(value=float("inf"))), "results.0.value", "finite"),
    (make_run(0, result(value=True)), "results.0.value", "number"),
    (make_run(0, result(value=1e99, unit="TB")), "results.0", "beyond"),
    (make_run(0, result(unit="furlongs")), "results.0", "`better`"),
    (make_run(0, result(unit=None)), "results.0", "`unit`"),
    (make_run(0, result(samples=[])), "results.0", "`value` or `samples`"),
    (make_run(0, result(sample=[1])), "results.0.sample", "not permitted"),
    (make_run(0, result("a\0b")), "results.0.name", "NUL"),
    (make_run(0, result("\ud800")), "body", "escape"),
    (make_run(0, result(params={"shape": [1]})), "results.0.params.shape", "a number"),
    (make_run(0, result(), result(unit="us")), "results.1", "same series as results.0"),
    (make_run(0, result("x" * 1001)), "results.0.name", "limit is 1,000"),
    (make_run(0, result(params=dict.fromkeys(map(str, range(65)), 1))), "results.0.params", "64"),
    (make_run(0, result(samples=[1] * 100_001)), "results.0.samples", "limit is 100,000"),
    (make_run(results=[]), "results", "at least 1"),
    (make_run(project="a/b"), "project", "slash"),
    (make_run(device=" "), "device.name", "blank"),
    (make_run({}), "commit.sha", "required"),
]


def test_bad_input_is_named_and_stores_nothing(api):
    for run, field, cause in BAD_RUNS:
        response = api.http.post("/api/v1/runs", content=json.dumps(run))
        assert cause in refused(response, field), field
    assert api.http.get("/api/v1/projects").json()["items"] == []


def test_the_longest_names_are_stored(api):
    wide = "".join(chr(0x20000 + n * 37) for n in range(1000))
    run = make_run({"sha": wide[:500]}, result(wide, metric=wide), device=wide[:500])
    api.upload(run | {"branch": wide[:500]})
    assert api.series()[0]["name"] == wide


@pytest.mark.only_on("sqlite")
def test_a_body_may_be_gzipped_within_the_limits(open_api, database_url):
    api = open_api(database_url, max_request_bytes=2000, max_results=2)

    def post(body, encoding="gzip"):
        return api.http.post("/api/v1/runs", content=body, headers={"Content-Encoding": encoding})

    body = json.dumps(make_run()).encode()
    assert post(gzip.compress(b"\xef\xbb\xbf" + body)).status_code == 201
    assert "2,000 bytes" in refused(post(gzip.compress(body + b" " * 2000)), "body", 413)
    assert "2,000 bytes" in refused(post(iter([body, b" " * 2000]), "identity"), "body", 413)
    assert "not" in refused(post(gzip.compress(body)[:-9]), "Content-Encoding")
    assert "limit is 2" in refused(api.post_run(make_run(0, *map(result, "abc"))), "results")


def test_an_upload_takes_the_same_statements_whatever_its_size(api):
    def statements(run):
        seen = []
        engine = api.http.app.state.database.engine
        sa.event.listen(engine, "before_execute", listener := lambda *_: seen.append(None))
        api.upload(run)
        sa.event.remove(engine, "before_execute", listener)
        return len(seen)

    api.upload(make_run(0))
    small = statements(make_run(1, result("new")))
    assert statements(make_run(2, *(result(f"case{n}") for n in range(1500)))) == small < 30


def test_lists_page_without_gaps_or_repeats(api):
    for number in range(5):
        for driver in "ab":
            api.upload(make_run(number, *map(result, "xyz"), environment={"driver": driver}))
    assert [listed["name"] for listed in api.series(limit=2)] == ["x", "y", "z"]
    assert len({run["id"] for run in api.items("runs", limit=3)}) == 10

    path = f"series/{api.series()[0]['id']}/points"
    every, pages = api.get(path)["items"], [api.get(path, limit=3)]
    api.upload(make_run(5, result("x")))
    while pages[0]["next"]:
        pages.insert(0, api.get(path, limit=3, cursor=pages[0]["next"]))
    assert [len(page["items"]) for page in pages] == [1, 3, 3, 3]
    assert [point for page in pages for point in page["items"]] == every


@pytest.mark.only_on("sqlite")
def test_a_bad_number_gets_one_short_message(api):
    signed, size = (f"must be a finite number from {low} to 1e100" for low in ("-1e100", 0))
    for run, field, message in [
        (make_run(0, result(value=1e101)), "results.0.value", signed),
        (make_run(0, result(samples=[1, -1e101])), "results.0.samples.1", signed),
        (make_run(0, result(deviation=-1)), "results.0.deviation", size),
        (make_run(0, result(bytes="many")), "results.0.bytes", size),
        (make_run(0, result(operations=10**101)), "results.0.operations", size),
        (make_run() | {"job": -1}, "job", "must be a job's number or name"),
    ]:
        errors = api.http.post("/api/v1/runs", json=run).json()["errors"]
        assert errors == [{"field": field, "message": message}]
