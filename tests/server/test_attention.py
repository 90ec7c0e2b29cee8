"""What stands at the head and needs attention, and that every surface says the same of it."""

import pytest

from support import needs
from support.api import PROJECT, make_run, result, sha
from support.commands import opwatch
from support.histories import history, steps
from support.pages import HOME, data
from support.surfaces import badge, listen, needing_attention, outbox, page_text, set_state, store

pytestmark = pytest.mark.only_on("sqlite")

FLAT = steps((1.0, 24))
SLOWER = steps((1.0, 16), (1.3, 8))


def named(number):
    return {"id": f"run-{number}"}


def test_an_improvement_is_news_and_needs_no_attention(api):
    store(api, *history({"add_bias": SLOWER[::-1]}))
    assert needing_attention(api) == []
    (incident,) = api.incidents(needs_attention=False)
    assert (incident["kind"], incident["state"]) == ("improvement", "open")
    assert incident["summary"] in page_text(api)


def test_a_time_of_0_at_the_head_is_shown_as_not_believable(api):
    store(api, *history({"add_bias": [*FLAT, *[0.0] * 5], "gelu": steps((1.0, 29))}))
    assert api.incidents() == []
    assert "0 s is not believable" in page_text(api)
    assert "skipped" not in page_text(api)


@pytest.mark.parametrize(("end", "stands"), [(1.4, True), (0.9, False)])
def test_what_is_left_is_read_from_the_heads_level_after_a_drift(api, end, stands):
    drift = [2 * (end / 2) ** (number / 50) for number in range(50)]
    store(api, *history({"add_bias": [*steps((1.0, 12), (2.0, 6)), *drift, *steps((end, 15))]}))
    (incident,) = api.incidents(kind="regression")
    assert incident["changes"][0]["at_head"] == pytest.approx(end, rel=0.02)
    assert incident["severity"] == pytest.approx(max(end - 1, 0), abs=0.03)
    assert len(needing_attention(api)) == stands


@pytest.mark.only_on("sqlite", "postgresql")
def test_a_removed_benchmark_does_not_stand_until_it_is_measured_again(api):
    runs = history({"add_bias": [*SLOWER, None, None, None, 1.3], "concat": steps((1.0, 28))})
    store(api, *runs[:26])
    assert len(needing_attention(api)) == 1
    store(api, runs[26])
    assert needing_attention(api) == []
    (incident,) = api.incidents()
    assert (incident["state"], incident["severity"]) == ("open", 0)
    assert [(it["at_head"], it["remaining"]) for it in incident["changes"]] == [(None, None)]
    assert "1 incident recovered: the cases are no longer measured" in page_text(api)
    assert "% slower" not in page_text(api)
    store(api, runs[27])
    assert len(needing_attention(api)) == 1


def test_a_series_is_not_given_up_for_a_broken_build_a_slow_suite_or_a_rare_schedule(api):
    rare = [level if number % 2 == 0 else None for number, level in enumerate(SLOWER)]
    store(api, *history({"rare": [*rare, *[None] * 4], "often": steps((1.0, 28))}))
    store(api, *history({"slow": SLOWER}, suite="models"))
    store(api, *(make_run(at, {"name": "build", "status": "failed"}) for at in range(28, 44)))
    (incident,) = api.incidents(kind="regression")
    at_head = {change["series"]["name"]: change["at_head"] for change in incident["changes"]}
    assert at_head == pytest.approx({"rare": 1.3, "slow": 1.3}, rel=0.03)


def test_a_retired_device_neither_counts_nor_holds_back_a_recovery(api):
    store(api, *history({"add_bias": steps((1.0, 16), (3.0, 8))}, device="k80"))
    store(api, *history({"add_bias": SLOWER}))
    assert needing_attention(api)[0]["severity"] == pytest.approx(2, abs=0.1)
    api.send("PATCH", "devices", {"device": "k80", "retired": True})
    assert needing_attention(api)[0]["severity"] == pytest.approx(0.3, abs=0.03)
    store(api, make_run(24), make_run(25))
    assert [incident["state"] for incident in api.incidents()] == ["recovered"]
    api.send("PATCH", "devices", {"device": "k80", "retired": False})
    assert len(needing_attention(api)) == 1


@pytest.mark.parametrize("way", ["hiding", "muting", "force-push"])
def test_an_acknowledged_incident_whose_changes_vanished_needs_no_attention(api, way):
    store(api, *history({"add_bias": steps((1.0, 20), (1.3, 1))}, extra=named))
    set_state(api, *needing_attention(api), "acknowledged")
    if way == "hiding":
        api.send("PATCH", "runs/run-20", {"hidden": True})
    elif way == "muting":
        api.configure(muted=["add_bias"])
    else:
        api.push(main=sha(19))
    assert needing_attention(api) == []
    assert [(it["state"], it["standing"]) for it in api.incidents()] == [
        ("acknowledged", "vanished")
    ]


def test_with_a_backlog_every_surface_says_that_it_does_not_know(api):
    store(api, *history({"add_bias": FLAT[:5]}))
    assert (badge(api), api.get("incidents")["analysed"]) == ("not analysed yet", False)
    for address in ("/", HOME, f"{HOME}/incidents"):
        text = page_text(api, address)
        assert "not analysed yet" in text
        assert not any(word in text for word in ("Nothing", "No incident"))
    assert needing_attention(api) == []
    assert api.get("incidents")["analysed"]


def test_one_commit_is_one_incident_when_only_one_device_sends_a_build_hash(api):
    store(api, *history({"add_bias": SLOWER}, device="a"))
    api.analyse()
    store(api, *history({"add_bias": SLOWER}, extra=lambda at: {"build": {"hash": str(at)}}))
    assert [(it["cause"], it["devices"]) for it in api.incidents()] == [("commit", ["a", "h100"])]


def test_an_incident_closed_as_noise_blames_no_commit(api):
    store(api, *history({"add_res": SLOWER}, extra=lambda at: {"build": {"hash": str(at)}}))
    (incident,) = api.incidents()
    assert " made add_res " in incident["summary"]
    summary = set_state(api, incident, "noise")["summary"]
    assert summary.startswith("add_res seemed to be ")
    assert summary.endswith("judged to be noise.")


def test_a_summary_counts_cases_and_not_names_and_bounds_an_absurd_ratio(api):
    for number in range(8):
        level = 1.0 if number < 6 else 1e12
        cases = [result(f"op{n % 5}", level, params={"n": n}) for n in range(20)]
        store(api, make_run(number, *cases))
    (incident,) = api.incidents()
    assert incident["summary"].startswith("20 cases of op0, op1 and others became over 1,000,000×")
    assert ",001" not in page_text(api)


@pytest.mark.parametrize(("status", "verb"), [("failed", "fail"), ("wrong", "give wrong results")])
@pytest.mark.slow
def test_a_case_that_fails_on_and_off_is_one_incident_until_it_is_calm(api, status, verb):
    listen(api)
    runs = history({"add_bias": [*FLAT[:4], *steps((status, 2), (1.0, 3)) * 5, *FLAT * 2]})
    for first in range(0, 29, 2):
        store(api, *runs[first : first + 2])
        api.analyse()
    (incident,) = needing_attention(api)
    assert api.incidents() == [incident]
    assert f"began to {verb} on and off" in incident["summary"]
    assert {number for _, number in outbox(api)} == {incident["id"]}
    store(api, *runs[30:])
    assert [incident["state"] for incident in api.incidents()] == ["recovered"]


def test_a_lasting_failure_of_a_flaky_case_is_an_incident_of_its_own(api):
    levels = [*FLAT[:4], *steps(("failed", 1), (1.0, 2)) * 3, *steps(("failed", 8))]
    store(api, *history({"add_bias": levels}))
    opened = {incident["kind"]: incident["first_bad"] for incident in api.incidents()}
    assert opened == {"unstable": sha(4), "failure": sha(13)}


@pytest.mark.only_on("sqlite", "postgresql")
@pytest.mark.parametrize("order", [1, -1])
def test_a_case_that_only_ever_failed_on_one_device_is_the_case_that_others_measure(api, order):
    failing = history({"add_bias": steps(("failed", 4))}, device="pi5")
    for runs in [failing, history({"add_bias": FLAT[:4]})][::order]:
        store(api, *runs)
    api.analyse()
    (case,) = {series["case"] for series in api.series()}
    (row,) = data(api.http, HOME)["cases"]["items"]
    assert [(it["series"]["device"], it["status"]) for it in row] == [
        ("h100", "ok"),
        ("pi5", "failed"),
    ]
    assert data(api.http, f"{HOME}/trends", device="pi5")["paging"]["total"] == 1
    assert "h100" in page_text(api, f"{HOME}/cases/{case}")
    assert len(data(api.http, f"{HOME}/cases/{case}")["traces"]) == 2
    assert page_text(api, f"{HOME}/incidents/1")


@pytest.mark.slow
def test_what_is_left_in_the_history_of_cuda_jl(api, database_url):
    file = needs.sample_data("formats/github-action-benchmark/cuda-jl.data.js")
    opwatch(database_url, "import", file, "--project", PROJECT, "--device", "gpu")
    changes = [change for it in api.incidents(kind="regression") for change in it["changes"]]

    def largest(name):
        own = [change for change in changes if change["series"]["name"] == name]
        return max(own, key=lambda change: change["ratio"])

    reduce, occupancy = largest("array/reductions/reduce/1d"), largest("kernel/occupancy")
    assert (reduce["at_head"] < 1, reduce["remaining"]) == (True, 0)
    assert occupancy["ratio"] ** occupancy["remaining"] == pytest.approx(1.4, abs=0.1)
    assert occupancy["at_head"] == pytest.approx(1.4, abs=0.1)
