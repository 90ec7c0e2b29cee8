"""Active devices, running jobs and present agents, and how jobs end, on every surface."""

import pytest

from opwatch.services.worker import loop
from opwatch.store.job_tables import agents as agent_rows
from opwatch.store.job_tables import jobs as job_rows
from opwatch.store.job_tables import requests as request_rows
from support.api import commit, make_run, result, sha
from support.pages import HOME, data, read
from support.simulated_agent import (
    BROKEN_BUILD,
    COMMITS,
    CULPRIT,
    Agent,
    ask,
    set_back,
    slower_from,
    span,
    states,
)

BROKEN_BENCH = {"suite": "bench", "name": "ops", "status": "failed"}


@pytest.fixture
def api(api):
    api.push(map(commit, range(COMMITS)), main=sha(COMMITS - 1))
    return api


def page(api, path="/lab"):
    return read(api.http.get(HOME + path)).text


def retire(api, device):
    api.send("PATCH", "devices", {"device": device, "retired": True})


def request_status(api, request):
    status = api.get(f"requests/{request['id']}")
    return status["state"], status["message"]


def two_agents(api):
    agents = Agent(api), Agent(api, name="two", device="b200")
    for agent in agents:
        agent.announce().measure(0)
    return agents


@pytest.mark.slow
def test_a_retired_device_gets_no_job_holds_no_request_and_is_not_counted(api):
    retired, active = two_agents(api)
    earlier = ask(api)
    held = retired.lease()
    active.serve_all()
    retire(api, "h100")

    assert request_status(api, earlier) == (
        "done",
        "It has been measured in part. ops on h100: h100 was retired.",
    )
    assert retired.say(held, "heartbeat").status_code == 409
    later = ask(api, 101)
    assert [job["device"] for job in later["jobs"]] == ["b200"]
    assert retired.announce().lease() is None
    assert request_status(api, ask(api, devices=["h100"])) == (
        "failed",
        "It is only for retired devices: h100.",
    )
    assert "on 1 device" in page(api, "")
    assert data(api.http, "/")["items"][0]["devices"] == 1
    assert "h100 (retired)" in page(api)


@pytest.mark.only_on("sqlite")
def test_a_request_does_not_wait_for_a_lab_whose_devices_are_all_retired(api):
    Agent(api).announce().measure(0)
    retire(api, "h100")
    assert ask(api)["state"] == "failed"


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize("steps", [0, 1])
@pytest.mark.slow
def test_another_device_takes_up_what_a_retired_one_was_investigating(api, steps):
    first, second = Agent(api), Agent(api, name="two", device="b200")
    first.measure_history(), second.measure_history()
    first.announce()
    for _ in range(steps):
        first.serve(first.lease())
    second.announce()
    retire(api, "h100")
    api.analyse()
    second.serve_all()
    assert span(api.incidents()[0]) == (CULPRIT - 1, CULPRIT)


@pytest.mark.only_on("sqlite")
def test_the_job_of_an_incident_whose_changes_vanish_is_withdrawn_until_they_return(api):
    Agent(api).announce().measure_history()
    for muted, expected in ((["add_bias"], ["cancelled"]), ([], ["cancelled", "queued"])):
        api.configure(muted=muted)
        api.analyse()
        assert [state for _, state in states(api)] == expected


@pytest.mark.only_on("sqlite")
def test_a_confirmation_whose_reruns_make_the_change_vanish_still_closes_it_as_noise(api):
    agent = Agent(api, slower_from(128)).announce().measure_history()
    agent.truth = slower_from()
    job = agent.lease()
    for number in 3 * [120, 128]:
        agent.measure(number, job=job["id"])
    api.analyse()
    assert agent.say(job, "report", outcome="measured").is_success
    assert [incident["state"] for incident in api.incidents()] == ["noise"]


def test_a_job_whose_only_agent_was_killed_is_not_running_once_its_lease_has_lapsed(api, database):
    agent = Agent(api).announce()
    request = ask(api)
    agent.lease()
    assert "Running on host-one" in page(api)

    set_back(database, job_rows.c.held_until, seconds=1)
    set_back(database, agent_rows.c.last_contact_at, minutes=3)

    for _ in ("before the worker has noticed", "and after"):
        [job] = api.items("queue")
        assert job["state"] == "queued"
        assert (api.items("jobs", state="leased"), api.items("jobs", state="queued")) == ([], [job])
        assert request_status(api, request) == (
            "waiting",
            "0 of 1 job has ended. No agent is there for h100.",
        )
        assert "Waiting No agent that can take it is present. Attempt 1 failed" in page(api)
        loop.expire_jobs(database)

    set_back(database, request_rows.c.created_at, days=2)
    loop.expire_jobs(database)
    assert request_status(api, request)[0] == "failed"


@pytest.mark.only_on("sqlite")
def test_an_agent_that_says_it_stops_is_not_present_and_gives_its_job_back(api):
    agent = Agent(api).announce()
    ask(api)
    agent.lease()
    backlog = {"measured": 0, "waiting": 1, "upcoming": [sha(1)], "begun": sha(2)}
    agent.announce(stopped=True, backlog=backlog)
    assert [listed["present"] for listed in api.items("agents")] == [False]
    assert states(api) == [("request", "queued")]
    assert "host-one Stopped" in page(api)
    assert f"Waiting 2 commits {sha(2)[:7]} {sha(1)[:7]}" in page(api)

    assert agent.announce().lease()["attempts"] == 1
    assert "host-one Present" in page(api)


def test_the_lab_page_shows_what_is_waiting_running_done_and_failed(api):
    backlog = {"measured": 4, "waiting": 30, "upcoming": [sha(124), sha(123)]}
    truths = {129: BROKEN_BUILD, 128: BROKEN_BENCH, 127: BROKEN_BUILD, 126: result()}
    agent = Agent(api, truths.get).announce(backlog=backlog, activity="Measuring 125")
    for number in truths:
        agent.measure(number)
    truths[127] = result()
    agent.measure(127)
    ask(api, devices=["b200"])

    shown = page(api)
    short = {number: sha(number)[:7] for number in range(COMMITS)}
    assert (
        f"Running Measuring 125 Waiting 30 commits {short[124]} {short[123]} … Done 2 commits "
        f"Failed 2 commits {short[129]} build {short[128]} bench"
    ) in shown
    assert f"{short[100]} Waiting for an agent that has b200" in shown


@pytest.mark.only_on("sqlite")
def test_the_lab_page_does_not_call_an_agent_idle_that_cannot_report_its_backlog(api):
    Agent(api).announce()
    assert "Running Not reported. Waiting Upgrade this agent" in page(api)


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize(
    ("broken", "state", "message"),
    [
        ({100: BROKEN_BUILD}, "failed", "{head} does not build."),
        ({100: BROKEN_BENCH}, "failed", "{head} builds, but the bench gives no results there."),
        (
            {99: BROKEN_BUILD},
            "done",
            "Measured 3 times. It has no base to compare with: {base} does not build.",
        ),
        ({}, "done", "Measured 3 times."),
    ],
)
def test_a_request_ends_with_what_its_runs_show(api, broken, state, message):
    agent = Agent(api, lambda at: broken.get(at, result(samples=[1, 1.001, 0.999]))).announce()
    request = ask(api)
    while job := agent.lease(kinds=["request"]):
        agent.serve(job | {"commits": [sha(99), sha(100)]})
    status = api.get(f"requests/{request['id']}")
    assert status["state"] == state
    assert status["jobs"][0]["message"] == message.format(head=sha(100)[:7], base=sha(99)[:7])


@pytest.mark.only_on("sqlite")
def test_a_request_whose_runs_never_arrived_has_not_been_measured(api):
    agent = Agent(api).announce()
    request = ask(api)
    agent.say(agent.lease(), "report", outcome="measured")
    assert request_status(api, request) == (
        "failed",
        f"ops on h100: No run of {sha(100)[:7]} reached the server.",
    )


def test_lists_of_runs_tell_a_failed_run_from_a_good_one(api):
    mixed = [result(), result("gelu", status="wrong"), result("silu", status="failed")]
    skipped = result("concat", status="skipped")
    api.upload(
        *(make_run(0, *results) for results in ([BROKEN_BUILD], [BROKEN_BENCH], mixed, [skipped]))
    )
    assert [(run["broken"], run["wrong"], run["failed"]) for run in api.items("runs")[::-1]] == [
        ("build", 0, 1),
        ("bench", 0, 1),
        (None, 1, 1),
        (None, 0, 0),
    ]
    for path in ("", f"/commits/{sha(0)}", "/devices/h100"):
        shown = page(api, path)
        assert all(flag in shown for flag in ("Build failed", "Bench failed", "1 failed 1 wrong"))


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize(("broken", "answer"), [((), [83]), ((82,), [82, 83])])
@pytest.mark.slow
def test_a_finished_bisection_lists_its_answer(api, broken, answer):
    slower = slower_from(CULPRIT)
    agent = Agent(api, lambda at: BROKEN_BUILD if at in broken else slower(at))
    agent.announce().measure_history().serve_all()
    [job] = [job for job in data(api.http, f"{HOME}/lab")["finished"] if job["kind"] == "bisect"]
    assert job["commits"] == list(map(sha, answer))


@pytest.mark.only_on("sqlite")
def test_an_outcome_says_its_word_once(api):
    agent = Agent(api).announce()
    ask(api), ask(api, 101)
    agent.say(agent.lease(), "report", outcome="refused", message="it is not on main")
    api.send("POST", "jobs/2/cancel", {})
    shown = page(api)
    assert "job 1 Refused it is not on main." in shown
    assert "job 2 Cancelled by tester." in shown
