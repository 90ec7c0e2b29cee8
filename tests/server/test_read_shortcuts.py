"""Reading less, or keeping what was read, changes no answer."""

from opwatch.services.incidents import digests
from opwatch.store import browsing, results, runs
from support.api import make_run, result, sha
from support.lived_in import administer
from support.surfaces import store


def slow_down(api, device, **factors):
    def measured(at):
        return (result(name, factor if at > 7 else 1.0) for name, factor in factors.items())

    store(api, *(make_run(at, *measured(at), device=device) for at in range(10)))


def test_a_gate_reads_only_the_runs_that_are_new_or_were_joined(api, monkeypatch):
    def baseline_length():
        rows = {row["series"]["name"]: row for row in api.get("gate", head=sha(11))["rows"]}
        return len(rows["new"]["baseline"]["commits"])

    store(api, *(make_run(at, result("old" if at < 10 else "new", 1.0)) for at in range(12)))
    assert baseline_length() == 1
    as_array, read = results.as_array, []
    monkeypatch.setattr(results, "as_array", lambda db, ids: read.extend(ids) or as_array(db, ids))
    store(api, make_run(11, result("other", 1.0)))
    assert (baseline_length(), len(read)) == (1, 1)

    (old,), (new,) = api.series(name="old"), api.series(name="new")
    administer(api, "POST", f"series/{old['id']}/join", {"into": new["id"]})
    assert baseline_length() == 11


def test_an_incidents_changes_are_read_again_only_when_they_may_differ(api, monkeypatch):
    slow_down(api, "a100", add_bias=1.5)
    api.analyse()
    read, reads = digests._read, []
    monkeypatch.setattr(digests, "_read", lambda *given: reads.append(1) or read(*given))
    assert [api.items("incidents")[0]["change_count"] for _ in range(3)] == [1, 1, 1]
    assert len(reads) == 1

    slow_down(api, "b200", add_bias=1.5)
    assert api.items("incidents")[0]["change_count"] == 1
    assert api.incidents()[0]["change_count"] == 2


def test_cases_are_ranked_alike_however_few_series_are_tried_first(api, monkeypatch):
    slower = {f"case_{number}": 1.2 + number % 4 / 10 for number in range(6)} | {"still": 1.0}
    slow_down(api, "a100", **slower)
    slow_down(api, "b200", **slower | {"case_1": 3.0})
    api.analyse()

    def pages(series_a_case):
        monkeypatch.setattr(browsing, "_SERIES_A_CASE", series_a_case)
        with api.http.app.state.database.read() as db:
            return [browsing.ranked_cases(db, 1, browsing.CaseFilter(), at, 2) for at in range(7)]

    assert pages(1) == pages(2) == pages(100)
    assert pages(100)[0] == [api.series(name=name)[0]["case"] for name in ("case_1", "case_3")]


def test_a_runs_header_is_its_document_without_the_results(api):
    awkward = {"results": ',"results":[]', "z": "]"}
    failed = {"name": "gelu", "status": "failed", "message": '],"results":['}
    fields = {"environment": awkward, "conditions": awkward, "command": "]"}
    api.upload(make_run(1, failed, **fields), make_run(2, failed, id="named", **fields))
    with api.http.app.state.database.read() as db:
        whole = runs.documents(db, runs.newest(db, 1, limit=2))
        headers = runs.headers(db, whole)
    for run_id, (document, _) in whole.items():
        del document["results"]
        assert headers.pop(run_id) == document
    assert (len(whole), headers) == (2, {})
