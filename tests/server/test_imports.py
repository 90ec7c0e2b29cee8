"""`POST imports`: other tools' files over HTTP."""

import gzip
import json

import pytest

from opwatch.services.ingest import imports
from opwatch.store import runs
from support import misread_files
from support.api import make_run, result, sha
from support.result_files import FILES, NAMES, files_of, text, zipped

one_kind = pytest.mark.only_on("sqlite")
HOST = {"commit": {"sha": sha(1)}, "branch": "main", "device": {"name": "lab3-gpu0"}}


def post(api, content, headers=None, **query):
    return api.request("POST", "imports", content=content, params=query, headers=headers)


def post_form(api, content, run, **query):
    files, data = {"file": ("results", content)}, {"run": json.dumps(run)}
    return api.request("POST", "imports", files=files, data=data, params=query)


def stored(api, response):
    assert response.is_success, response.text
    return [api.http.get(receipt["url"]).json() for receipt in response.json()["runs"]]


def test_a_file_becomes_points_and_the_same_file_again_stores_nothing(api):
    first, again = (post(api, text("llama-bench.md"), device="lab3") for _ in range(2))
    assert (first.status_code, again.status_code) == (201, 200)
    assert (first.json()["format"], first.json()["created"]) == ("llama-bench", 1)
    assert again.json() == first.json() | {"created": 0}
    (point,) = api.points("pp512")
    assert (point["commit"], point["value"], point["runs"]) == ("abc1234", 4000.25, 1)


@one_kind
def test_every_format_is_stored(api):
    for name in NAMES:
        host = HOST | {"device": {"name": name}}
        assert post_form(api, text(name), host).status_code == 201, name
    assert post(api, zipped(files_of(FILES / "asv"))).json()["created"] == 2


@one_kind
def test_a_run_that_was_uploaded_is_not_stored_again_from_a_file(api):
    details = {"instruction": None, "note": ""}
    sent = [make_run(0, result(details=details), id="run-1"), make_run(1)]
    api.upload(*sent)
    assert post(api, "\n".join(map(json.dumps, sent))).status_code == 200


@one_kind
def test_two_formats_of_one_test_are_reruns_of_one_series(api):
    for name in ("llama-bench.md", "llama-bench.sql"):
        post(api, text(name), device="lab3")
    assert [point["runs"] for point in api.points("pp512")] == [2]


@one_kind
def test_a_project_can_ignore_a_param_that_a_newer_build_adds(api):
    api.configure(ignored_params=["nf"])
    old = text("test-backend-ops.txt")
    post(api, old, commit="r1")
    post(api, old.replace("ne=[64,2,1,1]", "ne=[64,2,1,1],nf=1"), commit="r2")
    assert [point["commit"] for point in api.points("ADD")] == ["r1", "r2"]


def test_a_history_keeps_its_order_and_a_longer_copy_adds_only_its_end(api, database):
    whole = text("data.js")
    shorter = whole[: whole.rindex(",\n    {")] + "]}}"
    assert post_form(api, shorter, HOST, id="monday").json()["created"] == 2
    answer = post_form(api, whole, HOST, id="tuesday").json()
    assert answer["created"] == 1
    points = api.points("gemm/CUDA/Default")
    assert [(point["commit"][0], point["runs"]) for point in points] == [("a", 2), ("b", 1)]
    with database.read() as db:
        assert all(runs.find(db, 1, receipt["id"]).imported for receipt in answer["runs"])


@one_kind
def test_a_fresh_result_is_not_marked_as_history(api, database):
    (receipt,) = post_form(api, text("hyperfine.json"), HOST).json()["runs"]
    with database.read() as db:
        assert not runs.find(db, 1, receipt["id"]).imported


@one_kind
def test_the_query_wins_over_the_file_and_the_run_part_fills_in(api):
    host = HOST | {"environment": {"driver": "580"}, "bench": "decode"}
    (run,) = stored(api, post_form(api, text("llama-bench.json"), host, commit="r9", variant="pgo"))
    assert (run["commit"]["sha"], run["branch"], run["bench"]) == ("r9", "main", "decode")
    assert (run["device"]["name"], run["device"]["model"]) == ("lab3-gpu0", "Toy GPU")
    assert run["environment"] == {"driver": "580"}
    assert {stored["variant"] for stored in run["results"]} == {"pgo"}


@one_kind
def test_a_file_sent_again_later_is_stored_once(api):
    moments = [{"started_at": f"2026-05-2{day}T09:00:00Z"} for day in (1, 2)]
    answers = [post_form(api, text("hyperfine.json"), HOST | moment) for moment in moments]
    assert [answer.status_code for answer in answers] == [201, 200]


@one_kind
def test_an_id_names_each_run_and_other_content_under_it_is_a_conflict(api):
    content = text("nvbench.json")
    answer = post(api, content, commit="r1", id="job-7")
    assert [run["id"] for run in stored(api, answer)] == ["job-7", "job-7-2"]
    assert post(api, content, commit="r1", id="job-7").status_code == 200
    assert post(api, content, commit="r2", id="job-7").status_code == 409


def test_a_request_is_stored_whole_or_not_at_all(api):
    api.upload(make_run(0, result("copy", suite=""), device="lab1"))
    content = "commit,name,value,unit,metric\nr1,fill,1,ms,time\nr2,copy,1,MB,time\n"
    answer = post(api, content, device="lab1")
    assert answer.status_code == 422
    assert "in the run of 'r2' on 'lab1'" in answer.json()["detail"]
    assert [series["name"] for series in api.series()] == ["copy"]


@one_kind
def test_what_was_left_out_is_in_the_answer(api):
    answer = post(api, "name,value,unit\na,1,ms\nb,?,ms\n", commit="r1", device="lab1").json()
    assert [receipt["results"] for receipt in answer["runs"]] == [1]
    assert answer["warnings"][0].startswith("line 3: left out")


@one_kind
def test_refusals_name_their_cause(api):
    file, broken = text("hyperfine.json"), {"content-type": "multipart/form-data; boundary=x"}
    answers = {
        "Pass --commit and --device": post(api, file),
        "The formats are": post(api, "hello"),
        "the file is empty": post(api, ""),
        "no format is named 'xml'": post(api, file, format="xml"),
        "comit": post(api, file, comit="r1"),
        "not a form": post(api, "hello", broken),
        "one part `file`": api.request("POST", "imports", files={"upload": ("a", file)}),
        "devise": post_form(api, file, {"devise": "lab1"}),
        "run.results": post_form(api, file, {"results": [result()]}),
        "not a regular expression": post(api, file, name_pattern="("),
    }
    for cause, answer in answers.items():
        assert (answer.status_code, cause in answer.json()["detail"]) == (422, True), answer.text
    assert post(api, file, {"authorization": ""}).status_code == 401


@one_kind
def test_limits_hold_after_unpacking(open_api, database_url, token):
    api = open_api(database_url, token, max_request_bytes=2000, max_results=2)
    stated = {"commit": "r1", "device": "lab1"}
    small = gzip.compress(text("hyperfine.json").encode())
    assert post(api, small, **stated).status_code == 201
    assert post(api, small, {"content-encoding": "gzip"}, **stated).status_code == 200
    for large in (gzip.compress(b" " * 2001), zipped({"a": b" " * 2001})):
        assert post(api, large, **stated).status_code == 413
    assert post(api, "name,value,unit\n" + "a,1,ms\n" * 11, **stated).status_code == 413


@one_kind
def test_a_name_pattern_finds_devices(api):
    post(api, text("data.js"), name_pattern="/(?P<device>CPU|CUDA)/")
    stored = {(series["name"], series["device"]) for series in api.series()}
    assert stored == {("gemm/Default", "CPU"), ("gemm/Default", "CUDA")}


@one_kind
def test_a_name_pattern_that_would_never_finish_is_stopped(api, monkeypatch):
    monkeypatch.setattr(imports, "_PATTERN_SECONDS", 0.5)
    answer = post(api, f"name,value,unit\n{'a' * 60}!,1,ms", name_pattern="(?P<n>(a+)+)$")
    assert answer.status_code == 422
    assert "took over 0.5 s" in answer.json()["detail"]


@one_kind
def test_a_form_gives_tritons_file_its_name_and_the_query_its_unit(api):
    files, data = {"file": ("out/softmax.csv", "N,Triton\n256,1.5\n")}, {"run": json.dumps(HOST)}
    assert "--unit" in api.request("POST", "imports", files=files, data=data).json()["detail"]
    api.request("POST", "imports", files=files, data=data, params={"unit": "GB/s"})
    assert [point["value"] for point in api.points("softmax", backend="Triton")] == [1.5e9]


@one_kind
@pytest.mark.parametrize("query", [{}, {"id": "upload"}])
@pytest.mark.parametrize("kind", ["min_time", "typed_csv", "compound_unit", "one_name_twice"])
def test_a_file_that_was_once_misread_is_stored_once(api, kind, query):
    content = getattr(misread_files, kind)(3)
    assert [post(api, content, **query).json()["created"] for _ in range(2)] == [3, 0]
