"""Leases, requests, sessions and undo last as long as the manual says, on a clock that is moved."""

from contextlib import closing

import pytest

from opwatch.services import worker
from opwatch.services.worker import loop, series_analysis
from support import surfaces
from support.api import commit, make_run, sha
from support.clock import let_pass
from support.histories import history, steps
from support.pages import HOME, read
from support.providers import CLIENT_ID, ScriptedProvider
from support.simulated_agent import COMMITS, Agent, ask, states

on_sqlite = pytest.mark.only_on("sqlite")
SLOWER = history({"add_bias": steps((1.0, 12), (1.5, 3))})


@pytest.fixture
def api(api):
    api.push(map(commit, range(COMMITS)), main=sha(COMMITS - 1))
    return api


def test_a_dead_workers_series_are_taken_over_after_8_seconds(api, database, monkeypatch):
    def die(*_):
        raise SystemExit

    surfaces.store(api, *SLOWER)
    with monkeypatch.context() as patch:
        patch.setattr(series_analysis, "from_scratch", die)
        with pytest.raises(SystemExit):
            worker.step(database)
    # Real seconds pass too, so this is as near to the limit as a slow machine allows.
    let_pass(database, seconds=2)
    assert not worker.step(database)
    assert not api.get("incidents")["analysed"]

    let_pass(database, seconds=6)
    assert len(api.incidents()) == 1


def test_a_job_is_its_agents_until_that_has_been_silent_for_2_minutes(api, database):
    one, two = Agent(api).announce(), Agent(api, name="two").announce()
    ask(api)
    job = one.lease()
    for _ in range(2):
        let_pass(database, seconds=100)
        loop.expire_jobs(database)
        assert (two.lease(), states(api)) == (None, [("request", "leased")])
        assert one.say(job, "heartbeat").is_success

    let_pass(database, minutes=2)
    assert states(api) == [("request", "queued")]
    assert [agent["present"] for agent in api.items("agents")] == [False, False]
    assert two.lease()["attempts"] == 2
    assert one.say(job, "report", outcome="measured").status_code == 409


@on_sqlite
def test_a_request_waits_a_day_for_an_agent_and_a_confirmation_a_week(api, database):
    def after(**interval):
        let_pass(database, **interval)
        loop.expire_jobs(database)
        return [api.get(f"requests/{key}")["state"] for key in requests], states(api)[0]

    Agent(api).announce().measure_history()
    requests = ask(api)["id"], ask(api, devices=["b200"])["id"]
    assert after(hours=23, minutes=55) == (["waiting"] * 2, ("confirm", "queued"))
    assert after(minutes=5) == (["failed"] * 2, ("confirm", "queued"))
    assert after(days=5, hours=23, minutes=55)[1] == ("confirm", "queued")
    assert after(minutes=5)[1] == ("confirm", "failed")


@on_sqlite
def test_a_request_outlasts_its_day_while_its_agent_is_present(api, database):
    agent = Agent(api).announce()
    ask(api)
    let_pass(database, days=2)
    agent.announce()
    loop.expire_jobs(database)
    assert agent.lease()["kind"] == "request"


def test_a_session_ends_after_its_hours_although_it_is_used(api, open_api, database, database_url):
    def signed_in():
        return [row["name"] for row in api.http.get("/api/v1/sessions").json()["items"]]

    api.upload(make_run())
    with closing(ScriptedProvider()) as provider:
        settings = {"oidc_issuer": provider.issuer, "oidc_client_id": CLIENT_ID, "private": True}
        settings |= {"oidc_domains": "example.org=write", "oidc_session_hours": 2}
        browser = open_api(database_url, "unused", **settings).http
        del browser.headers["Authorization"]
        asked = browser.get("/sign-in/provider", follow_redirects=False).next_request.url.params
        person = {"email": "ada@example.org", "email_verified": True}
        provider.claims = {"nonce": asked["nonce"]} | person
        browser.get("/sign-in/callback", params={"state": asked["state"], "code": "code"})

    let_pass(database, hours=1, minutes=55)
    assert "ada@example.org" in read(browser.get(HOME)).text
    assert signed_in() == ["ada@example.org"]
    let_pass(database, minutes=5)
    read(browser.get(HOME), 401)
    assert signed_in() == []


@on_sqlite
def test_triage_can_be_undone_for_a_day(api, database):
    def undo_after(**interval):
        step = api.send("PATCH", "incidents", {"ids": [1], "state": "noise"})["undo"]
        let_pass(database, **interval)
        return api.request("POST", f"incidents/undo/{step}").status_code

    surfaces.store(api, *SLOWER)
    api.analyse()
    assert (undo_after(hours=23, minutes=55), api.get("incidents/1")["state"]) == (200, "open")
    assert (undo_after(days=1), api.get("incidents/1")["state"]) == (404, "noise")


@on_sqlite
def test_triage_that_is_sent_again_within_minutes_is_one_step(api, database):
    surfaces.store(api, *SLOWER)
    api.analyse()
    step = {"ids": [1], "state": "noise", "note": "A loud host."}
    first, second = (api.send("PATCH", "incidents", step) for _ in range(2))
    assert second == first
    let_pass(database, minutes=10)
    later = api.send("PATCH", "incidents", step)
    assert (len(later["items"][0]["history"]), later["undo"]) == (2, first["undo"] + 1)
