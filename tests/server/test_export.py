"""A project's export, read back into another database."""

import gzip
import json
import tracemalloc

import pytest

from opwatch.services import export, worker
from opwatch.services.access import projects
from opwatch.services.export import restoring, writing
from opwatch.settings import Settings
from opwatch.store.schema import open_database
from support import processes
from support.api import PROJECT, START, commit, make_run, result, sha
from support.commands import opwatch, refusal
from support.histories import history, steps
from support.lived_in import administer, answers, exported, live_in, off_trunk
from support.surfaces import store

one_kind = pytest.mark.only_on("sqlite")


@pytest.fixture
def other_url(new_database_url):
    return new_database_url("sqlite")


@pytest.fixture
def moved(api, other_url, open_api):
    """Moves the project to another database, and gives the API on that."""

    def move():
        api.analyse()
        opwatch(other_url, "import", "-", stdin=exported(api))
        return open_api(other_url)

    return move


@pytest.fixture
def three_runs(api):
    api.upload(*history({"add_bias": [1.0] * 3}))
    return exported(api)


@pytest.mark.slow
def test_a_database_of_the_other_kind_gives_the_same_answers(
    api, database_url, database_kind, new_database_url, open_api, tmp_path
):
    live_in(api)
    file = tmp_path / "ggml.jsonl"
    file.write_text(opwatch(database_url, "export", "--project", PROJECT).stdout)
    assert file.read_bytes() == exported(api)
    url = new_database_url("postgresql" if database_kind == "sqlite" else "sqlite")
    assert opwatch(url, "import", file).stderr == "Stored 26 of 26 runs in ggml.\n"
    other = open_api(url)
    assert answers(other) == answers(api)

    assert opwatch(url, "import", file).stderr.startswith("Stored 0 of 26 runs")
    for source in (api, other):
        aliased = result("gelu", 3.0), result("µ gemm", 5.0, params={"batch": 8, "nr": 1})
        at = {"started_at": START.isoformat()}
        source.upload(
            make_run(16, aliased[0], device="old-h100", environment={"driver": 580}, **at)
        )
        source.upload(make_run(16, aliased[1], device="pi", **at))
    assert answers(other)["series"] == answers(api)["series"]


@one_kind
def test_the_policy_is_in_exports_and_backups(api, moved, database_url, tmp_path):
    api.upload(make_run())
    rule = {"match": {"name": "add_*"}, "ceiling": "25%", "owner": "ops"}
    policy = {"gate": {"doubt": "hold", "lost": "fail"}, "rule": [rule]}
    api.send("PUT", "policy", policy)
    assert moved().get("policy") == policy
    (backup := tmp_path / "backup.db").write_bytes(api.http.get("/api/v1/backup").content)
    api.send("PUT", "policy", {})
    opwatch(database_url, "db", "restore", backup, "--yes")
    assert api.get("policy") == policy


@one_kind
def test_it_is_read_however_it_was_saved(three_runs, new_database_url, tmp_path):
    edited = b"\xef\xbb\xbf" + three_runs.replace(b"\n", b"\r\n\r\n")
    for data in (gzip.compress(three_runs), edited):
        (tmp_path / "file").write_bytes(data)
        for path in (tmp_path / "file", "-"):
            done = opwatch(new_database_url("sqlite"), "import", path, stdin=data)
            assert done.stderr == "Stored 3 of 3 runs in ggml.\n"


@one_kind
def test_pruned_runs_keep_their_noise_and_pruned_branches_stay_gone(api, moved):
    old = {"started_at": START.isoformat()}
    runs = [
        make_run(at, result(samples=[1.0 + at, 1.1 + at, 1.2 + at]), branch=branch, **old)
        for at, branch in ((9, "main"), (10, "merged"), (11, "main"))
    ]
    api.upload(*runs, make_run(off_trunk("dead", 9), result("trial"), branch="dead", **old))
    administer(api, "POST", "prune", samples_days=1, branches_days=1)
    other = moved()
    assert answers(other, ["main"]) == answers(api, ["main"])
    assert other.items("compare", head=sha(10))[0]["noise"] > 0
    assert other.request("GET", "compare", params={"head": "merged"}).status_code == 404
    assert other.post_run(runs[0]).status_code == 200


@one_kind
def test_a_history_that_a_rule_healed_stays_whole_after_the_rule_is_taken_back(api, moved):
    api.configure(ignored_params=["nr"])
    api.upload(make_run(9), make_run(10, result(params={"nr": 1})))
    api.configure(ignored_params=[])
    api.upload(make_run(11, result(params={"nr": 1})))
    moved_answers = answers(moved(), ["main"])
    assert moved_answers == answers(api, ["main"])
    assert sorted(len(points["main"]) for points in moved_answers["series"]) == [1, 2]


@one_kind
def test_the_ids_of_vanished_and_merged_incidents_are_not_given_out_again(api, moved):
    for device, first in (("a", 10), ("b", 12)):
        api.upload(*history({"add_bias": steps((1.0, first), (1.4, 16 - first))}, device=device))
        api.analyse()
    for run in api.items("runs", device="b"):
        if run["commit"] in (sha(10), sha(11)):
            api.send("PATCH", f"runs/{run['id']}", {"hidden": True})
    api.upload(make_run(16, result(status="wrong"), device="a", id="bad"))
    assert [listed["id"] for listed in api.incidents()] == [1, 3]
    api.send("PATCH", "runs/bad", {"hidden": True})
    other = moved()
    other.upload(make_run(16, result(status="failed"), device="b"))
    assert [listed["id"] for listed in other.incidents()] == [1, 4]
    assert other.get("incidents/2")["id"] == 1


@one_kind
def test_commits_keep_their_places_whenever_they_became_known(api, moved):
    twins = ["abcdef0" + digit * 33 for digit in "12"]
    api.upload(make_run({"sha": twins[0][:7]}, branch="side"))
    api.push([{"sha": twins[0]}, {"sha": sha(3)}], main=sha(1))
    api.push([{"sha": twins[1]}, commit(3)])
    api.upload(make_run(2))
    other = moved()
    assert other.get("")["head"] == api.get("")["head"] == sha(2)
    assert other.items("runs") == api.items("runs")


@one_kind
@pytest.mark.parametrize("saved", [bytes, lambda data: gzip.compress(data, 0)])
def test_one_that_is_cut_off_gives_what_is_whole_and_the_rest_can_follow(
    api, other_url, open_api, saved
):
    api.upload(make_run(0), make_run(1), make_run(2, result(status="wrong")))
    api.analyse()
    api.send("PATCH", "incidents/1", {"note": "Seen."})
    whole = saved(exported(api))
    done = opwatch(other_url, "import", "-", stdin=whole[:-100])
    assert "Stored 2 of 2 runs" in done.stderr
    assert "warning: the export is cut off" in done.stderr
    other = open_api(other_url)
    other.analyse()
    assert "Stored 1 of 3 runs" in opwatch(other_url, "import", "-", stdin=whole).stderr
    assert other.incidents() == api.incidents()


@one_kind
def test_an_incident_is_not_said_to_be_gone_before_it_is_analysed_again(api, moved):
    store(api, *history({"add_bias": steps((1.0, 12), (2.0, 6))}))
    [incident] = moved().items("incidents")
    assert incident["summary"].endswith("is not analysed yet.")


def test_workers_wait_for_the_whole_project(api, new_database_url, database_kind, monkeypatch):
    api.upload(*history({"add_bias": [1.0] * 3}))
    monkeypatch.setattr(restoring, "_RUN_BYTES_PER_TRANSACTION", 1)
    target = open_database(new_database_url(database_kind))
    worked = []

    def lines():
        for line in exported(api).splitlines():
            worked.append(worker.step(target))
            yield line

    export.restore(target, lines(), None, Settings())
    assert (any(worked), worker.step(target)) == (False, True)
    target.close()


@one_kind
def test_it_can_take_another_name_but_only_a_valid_one(three_runs, other_url, open_api):
    for name in ("a/b", " ", "\udcff", "x" * 1001):
        assert "project" in refusal(other_url, "import", "-", "--project", name, stdin=three_runs)
    shown = opwatch(other_url, "import", "-", "--project", "fork", "--dry-run", stdin=three_runs)
    assert [json.loads(line)["project"] for line in shown.stdout.splitlines()] == ["fork"] * 3
    opwatch(other_url, "import", "-", "--project", "fork", stdin=three_runs)
    assert (
        "Stored 3 of 3 runs in ggml" in opwatch(other_url, "import", "-", stdin=three_runs).stderr
    )
    listed = open_api(other_url).http.get("/api/v1/projects").json()["items"]
    assert [project["name"] for project in listed] == ["fork", "ggml"]


@one_kind
def test_what_cannot_be_read_is_named_and_stores_nothing(three_runs, other_url):
    faults = {
        "version 3: upgrade opwatch": three_runs.replace(b'export":2', b'export":3'),
        "line 1 is not a whole header": three_runs[:30],
        "line 4: Invalid JSON": three_runs.replace(b'{"type":"run"', b'{"type":"run', 1),
        "line 4: run.hidden": three_runs.replace(b'"hidden":false', b'"hidden":[]'),
        "gzip data is damaged": gzip.compress(three_runs + b"\n" * 10_000)[:-8] + bytes(8),
    }
    for cause, data in faults.items():
        assert cause in refusal(other_url, "import", "-", stdin=data)
    assert "only --project" in refusal(other_url, "import", "-", "--device", "x", stdin=three_runs)
    assert PROJECT not in opwatch(other_url, "project", "list").stdout


@one_kind
def test_uploading_one_as_a_result_file_names_the_command_that_reads_it(server, tmp_path):
    server.api.upload(make_run())
    data = exported(server.api)
    response = server.api.request("POST", "imports", content=gzip.compress(data))
    assert response.status_code == 422
    assert "`opwatch import FILE`" in response.json()["detail"]
    (tmp_path / "export").write_bytes(data)
    arguments = "upload", "export", "--project", PROJECT
    done = processes.run(
        "opwatch-agent", *arguments, env=server.agent_env, cwd=tmp_path, check=False
    )
    assert done.returncode == 2
    assert "`opwatch import FILE`" in " ".join(done.stderr.split())


@one_kind
@pytest.mark.slow
def test_memory_does_not_grow_with_the_runs(api, database, new_database_url, monkeypatch):
    monkeypatch.setattr(restoring, "_RUN_BYTES_PER_TRANSACTION", 50_000)
    monkeypatch.setattr(writing, "_RESULTS_AT_ONCE", 2)

    def peak_after(more):
        api.upload(*(make_run(at, result(samples=[at + 1 / 3] * 2000)) for at in more))
        target = open_database(new_database_url("sqlite"))
        tracemalloc.start()
        with database.read() as db:
            lines = export.lines_of(db, projects.get(db, PROJECT))
            assert export.restore(target, lines, None, Settings()).created == more.stop
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        target.close()
        return peak

    few, many = peak_after(range(6)), peak_after(range(6, 30))
    assert many < 1.5 * few


@one_kind
def test_runs_keep_their_epochs_and_later_ones_carry_them_on(api, moved):
    def run_on(at, model):
        return make_run(at) | {"device": {"name": "ci", "model": model}}

    api.upload(*(run_on(at, model) for at, model in enumerate([None, "A", "B"])))
    other = moved()
    for server in (api, other):
        server.upload(run_on(3, "A"), run_on(4, "B"))
    first, second = (point["epoch"] for point in api.points()[1:3])
    assert [point["epoch"] for point in other.points()] == [first, first, second, first, second]
    assert first != second
