"""Jobs through the API, served by a stand-in agent whose results are simulated."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import cycle

import pytest
import sqlalchemy as sa

from opwatch.services import jobs
from opwatch.services.access import projects
from opwatch.services.admin import devices
from opwatch.store.job_tables import agents as agent_rows
from opwatch.store.job_tables import jobs as job_rows
from opwatch.store.job_tables import requests as request_rows
from support.api import PROJECT, commit, make_run, result, sha
from support.simulated_agent import (
    BROKEN_BUILD,
    COMMITS,
    CULPRIT,
    Agent,
    ask,
    bearer,
    set_back,
    slower_from,
    span,
    states,
)


@pytest.fixture
def api(api):
    api.push(map(commit, range(COMMITS)), main=sha(COMMITS - 1))
    return api


def investigated(api, truth):
    Agent(api, truth).announce().measure_history().serve_all()
    [incident] = api.incidents(state="open")
    return incident, api.get(f"incidents/{incident['id']}/bisection")


def test_an_incident_gives_the_whole_range_until_a_bisection_narrows_it(api):
    agent = Agent(api).announce().measure_history()
    [incident] = api.incidents()
    assert span(incident) == (80, 88)

    confirmation = agent.lease()
    assert (confirmation["kind"], confirmation["incident"]) == ("confirm", incident["id"])
    assert (confirmation["commits"], confirmation["rounds"]) == ([sha(80), sha(88)], 3)
    agent.serve(confirmation)
    first = agent.lease()
    assert first["commits"] == [sha(80), sha(84), sha(88)]
    agent.serve(first)
    progress = api.get(f"incidents/{incident['id']}/bisection")
    assert progress["summary"] == "4 of 8 commits are still suspects."
    assert [probe["verdict"] for probe in progress["probes"]] == ["good", "bad", "bad"]

    agent.serve_all()
    [narrowed] = api.incidents()
    assert (narrowed["id"], span(narrowed)) == (incident["id"], (82, 83))
    assert api.get(f"incidents/{incident['id']}/bisection")["outcome"] == "culprit"
    assert states(api) == [("confirm", "done"), ("bisect", "done")]


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        ("wrong_result", result(status="wrong")),
        ("failure", {"suite": "ops", "name": "add_bias", "status": "failed"}),
        ("failure", BROKEN_BUILD),
        ("failure", {"suite": "bench", "name": "ops", "status": "failed"}),
    ],
)
@pytest.mark.slow
def test_wrong_results_and_failures_are_bisected_too(api, kind, fault):
    incident, bisection = investigated(api, lambda at: fault if at >= CULPRIT else result())
    assert (incident["kind"], span(incident)) == (kind, (82, 83))
    assert bisection["summary"] == f"The culprit is {sha(83)[:7]}."


@pytest.mark.only_on("sqlite")
@pytest.mark.slow
def test_a_culprit_among_broken_commits_is_said_to_be_a_range(api):
    incident, bisection = investigated(
        api, lambda at: BROKEN_BUILD if at in (82, 84) else slower_from(CULPRIT)(at)
    )
    assert span(incident) == (81, 83)
    assert bisection["summary"] == (
        f"It is still a range, one of 2 commits in {sha(81)[:7]}..{sha(83)[:7]}: "
        "some of them do not build or run."
    )


@pytest.mark.only_on("sqlite")
@pytest.mark.slow
def test_two_culprits_are_both_named(api):
    Agent(api, slower_from(82, 86)).announce().measure_history().serve_all()
    [first, *_] = [job for job in api.items("jobs")[::-1] if job["kind"] == "bisect"]
    assert first["message"].startswith("There are two culprits")
    assert first["message"].endswith(f"{sha(82)[:7]} and {sha(86)[:7]}.")


def test_a_change_that_does_not_repeat_closes_as_noise_and_may_be_reopened(api):
    agent = Agent(api, slower_from(128)).announce().measure_history()
    agent.truth = slower_from()
    agent.serve_all()
    [incident] = api.incidents()
    assert incident["state"] == "noise"
    assert "does not repeat" in incident["note"]

    api.send("PATCH", f"incidents/{incident['id']}", {"state": "open"})
    agent.measure(129)
    assert [incident["state"] for incident in api.incidents()] == ["open"]
    assert states(api) == [("confirm", "done")]


@pytest.mark.only_on("sqlite")
def test_a_slower_machine_is_not_chased_back_through_the_history(api):
    agent = Agent(api).announce().measure_history()
    agent.truth = slower_from(0)
    agent.serve_all()
    assert states(api) == [("confirm", "done")]
    assert {incident["cause"] for incident in api.incidents()} == {"machine"}


@pytest.mark.only_on("sqlite")
@pytest.mark.slow
def test_noise_on_one_device_does_not_close_what_is_real_on_another(api):
    first, second = Agent(api), Agent(api, name="two", device="b200")
    first.measure_history(), second.measure_history()
    first.truth = slower_from()
    first.announce().serve_all()
    assert "open" in [
        incident["state"] for incident in api.incidents() if "b200" in incident["devices"]
    ]
    second.announce().serve_all()
    [real] = [incident for incident in api.incidents(state="open") if "b200" in incident["devices"]]
    assert span(real) == (82, 83)


@pytest.mark.only_on("sqlite")
def test_a_step_between_identical_binaries_gets_no_job(api):
    Agent(api).announce().measure_history(build={"hash": "the same"})
    [incident] = api.incidents()
    assert incident["cause"] == "machine"
    assert states(api) == []
    refusal = api.request("POST", f"incidents/{incident['id']}/bisection")
    assert (refusal.status_code, "equal builds" in refusal.text) == (409, True)


@pytest.mark.only_on("sqlite")
def test_imported_history_gets_no_job(api, database):
    Agent(api).measure_history()
    with database.write() as db:
        db.execute(sa.text("UPDATE runs SET imported = true"))
        projects.reanalyse(db, PROJECT)
    api.analyse()
    Agent(api).announce()
    assert len(api.incidents()) == 1
    assert states(api) == []


def test_a_job_goes_only_to_an_agent_with_that_device_bench_and_branch(api):
    able = Agent(api).measure_history()
    others = [
        Agent(api, name="a", device="b200").announce(),
        Agent(api, name="b", bench="decode").announce(),
        Agent(api, name="c", branch="release").announce(),
    ]
    assert states(api) == []
    able.announce()
    assert [other.lease() for other in others] == [None, None, None]
    assert able.lease(kinds=["request"]) is None
    assert able.lease()["kind"] == "confirm"


def test_several_workers_and_replicas_neither_open_nor_lease_a_job_twice(
    api, database, open_api, database_url, token
):
    Agent(api).measure_history()
    replicas = [open_api(database_url, token) for _ in range(2)]
    agents = [Agent(replicas[number % 2], name=f"n{number}") for number in range(6)]

    def race(agent):
        agent.announce()
        with database.write() as db:
            jobs.advance(db, projects.lock(db, PROJECT))
        return agent.lease()

    with ThreadPoolExecutor(len(agents)) as pool:
        assert len(list(filter(None, pool.map(race, agents)))) == 1
    assert states(api) == [("confirm", "leased")]


def test_a_lease_lasts_while_its_heart_beats_and_is_tried_three_times(api, database):
    one, two = Agent(api).announce(), Agent(api, name="two").announce()
    request = ask(api)
    job = one.lease()
    set_back(database, job_rows.c.held_until, seconds=1)
    assert one.say(job, "heartbeat").is_success
    assert two.lease() is None

    set_back(database, job_rows.c.held_until, seconds=1)
    assert two.lease()["attempts"] == 2
    assert one.say(job, "heartbeat").status_code == 409
    assert one.say(job, "report", outcome="measured").status_code == 409

    two.say(job, "report", outcome="failed", message="no network")
    assert api.send("POST", "leases", {"agent": "one"}).items() >= {"settled": False}.items()
    set_back(database, job_rows.c.held_until, seconds=1)
    one.say(one.lease(), "report", outcome="failed", message="no network")
    ended = api.get(f"requests/{request['id']}")
    assert (ended["state"], ended["message"]) == (
        "failed",
        "ops on h100: Given up after 3 attempts: no network.",
    )


@pytest.mark.only_on("sqlite")
def test_a_repeated_report_ends_no_later_step_and_each_run_is_one_trial(api):
    agent = Agent(api).announce().measure_history()
    agent.serve(agent.lease())
    first = agent.lease()
    agent.serve(first)
    second = agent.lease()
    assert agent.say(first, "report", outcome="measured").status_code == 409
    agent.serve(second)
    made = Counter(dict.fromkeys([sha(80), sha(88)], 3))
    for step in (first, second):
        made.update(step["commits"] * step["rounds"])
    probes = api.get(f"incidents/{first['incident']}/bisection")["probes"]
    assert {probe["commit"]: probe["runs"] for probe in probes} == made


def test_a_restarted_agent_gets_its_job_back_and_only_fruitless_attempts_count(api):
    agent = Agent(api).announce()
    ask(api)
    job = agent.lease()
    agent.measure(100, job=job["id"])
    assert [agent.lease()["attempts"] for _ in range(3)] == [1, 2, 3]
    assert agent.lease() is None


def test_a_request_waits_for_an_agent_and_asking_twice_is_one_request(api, database):
    began = datetime.now(UTC)
    request = ask(api, branch="pull/7", devices=["b200"])
    assert request["message"] == "It is waiting for an agent that has b200 to start watching."
    Agent(api).announce()
    agent = Agent(api, name="two", device="b200").announce()
    again = ask(api, branch="pull/7", devices=["b200", "b200"])
    assert (again["id"], [job["device"] for job in again["jobs"]]) == (request["id"], ["b200"])
    agent.serve_all()
    with database.read() as db:
        [finished] = jobs.finished_requests(db, projects.get(db, PROJECT), began)
    assert (finished.commit, finished.branch, finished.state) == (sha(100), "pull/7", "done")


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize(
    ("slower", "scatter", "control", "steps", "verdict"),
    [
        (1.4, 0.03, False, 1, "regression"),
        (1.2, 0.03, False, 2, "regression"),
        (1.1, 0.08, False, 3, "inconclusive"),
        (1.1, 0.08, True, 1, "inconclusive"),
        (1, 0, False, 1, "unchanged"),
    ],
)
def test_a_request_without_history_is_measured_until_it_has_a_verdict_and_ends(
    api, slower, scatter, control, steps, verdict
):
    factors = {at: cycle([1, 1 + scatter, 1 - scatter]) for at in (99, 100)}
    levels = {99: 1, 100: slower}
    agent = Agent(api, lambda at: result(value=levels[at] * next(factors[at]), control=control))
    agent.announce()
    request = ask(api)
    while job := agent.lease(kinds=["request"]):
        agent.serve(job | {"commits": [sha(99), sha(100)]})
    status = api.get(f"requests/{request['id']}")
    assert (status["state"], status["jobs"][0]["step"]) == ("done", steps)
    assert [row["verdict"] for row in api.get("gate", head=sha(100))["rows"]] == [verdict]


@pytest.mark.only_on("sqlite")
def test_a_request_says_which_agent_it_waits_for(api, database):
    Agent(api, name="two", device="b200").announce()
    set_back(database, agent_rows.c.last_contact_at, hours=1)
    agent = Agent(api).announce()
    request = ask(api)
    agent.serve_all()
    message = api.get(f"requests/{request['id']}")["message"]
    assert message == "1 of 2 jobs have ended. No agent is there for b200."
    assert "has h10 (did you mean 'h100'?)" in ask(api, devices=["h10"])["message"]


@pytest.mark.parametrize("how", ["renamed", "merged"])
@pytest.mark.slow
def test_jobs_reach_an_agent_that_knows_its_device_by_a_former_name(api, database, how):
    agent = Agent(api).announce().measure_history()
    earlier = ask(api, devices=["h100"])
    if how == "merged":
        api.upload(make_run(0, result(name="other"), device="lab3"))
    with database.write() as db:
        project = projects.revise(db, PROJECT)
        if how == "merged":
            devices.merge(db, project, "h100", "lab3").apply()
        else:
            devices.rename(db, project, "h100", "lab3")
    api.analyse()

    again = ask(api, devices=["lab3", "h100"])
    assert (again["id"], again["devices"]) == (earlier["id"], ["lab3"])
    later = ask(api, devices=["lab3"], branch="other")
    while job := agent.announce().lease():
        assert job["device"] == "h100"
        agent.serve(job)
    assert states(api) == [(kind, "done") for kind in ("confirm", "request", "request", "bisect")]
    assert {job["device"] for job in api.items("jobs")} == {"lab3"}
    assert api.get(f"requests/{later['id']}")["message"] == "It has been measured."
    assert span(api.incidents()[0]) == (82, 83)


@pytest.mark.only_on("sqlite")
def test_nothing_waits_for_ever_for_an_agent_that_is_gone(api, database):
    Agent(api).announce().measure_history()
    served, unserved = ask(api), ask(api, devices=["b200"])

    def after(days):
        set_back(database, request_rows.c.created_at, days=days)
        set_back(database, agent_rows.c.last_contact_at, days=days)
        with database.write() as db:
            jobs.advance(db, projects.lock(db, PROJECT))
        return states(api)

    assert after(days=2) == [("confirm", "queued"), ("request", "failed")]
    assert [
        api.get(f"requests/{request['id']}")["state"] for request in (served, unserved)
    ] == 2 * ["failed"]
    assert after(days=8) == [("confirm", "failed"), ("request", "failed")]
    assert [agent["present"] for agent in api.items("agents")] == [False]


@pytest.mark.only_on("sqlite")
def test_only_a_ci_token_approves_and_no_job_can_carry_an_option_or_a_command(api, database):
    def post(role, **body):
        return api.request("POST", "requests", json={"commit": sha(1)} | body, headers=role)

    reader, writer, ci = (bearer(database, role) for role in ("read", "write", "ci"))
    assert post(reader).status_code == 403
    assert [post(role).json()["approved"] for role in (writer, ci)] == [False, True]
    assert post(ci, commit="--upload-pack=true").status_code == 422
    assert post(ci, commit="refs/heads/main").status_code == 422
    assert post(ci, command="true").status_code == 422


def test_the_queue_is_in_order_of_urgency_with_waits_from_earlier_steps(api, database):
    agent = Agent(api).announce().measure_history()
    ask(api, 100), ask(api, 101)
    assert [job["wait"] for job in api.items("queue")] == [0, None, None]

    job = agent.lease()
    set_back(database, job_rows.c.leased_at, minutes=10)
    agent.serve(job)
    ask(api, 102)
    agent.lease()
    queue = api.items("queue")
    assert [(job["kind"], job["host"]) for job in queue] == [
        ("request", "host-one"),
        ("request", None),
        ("confirm", None),
    ]
    assert [job["wait"] for job in queue] == [
        None,
        *(pytest.approx(s, rel=0.2) for s in (600, 1200)),
    ]


@pytest.mark.slow
def test_a_writer_cancels_a_bisection_and_only_a_writer_starts_another(api, database):
    agent = Agent(api).announce().measure_history()
    agent.serve(agent.lease())
    job, reader = agent.lease(), bearer(database, "read")
    cancel, start = f"jobs/{job['id']}/cancel", f"incidents/{job['incident']}/bisection"
    assert {api.request("POST", to, headers=reader).status_code for to in (cancel, start)} == {403}

    assert api.send("POST", cancel, {})["message"] == "Cancelled by tester."
    assert agent.say(job, "heartbeat").status_code == 409
    agent.measure(129)
    api.analyse()
    assert agent.lease() is None

    assert len({api.send("POST", start, {})["job"]["id"] for _ in range(2)}) == 1
    agent.serve_all()
    assert api.get(start)["outcome"] == "culprit"
    assert "one commit already" in api.request("POST", start).text


@pytest.mark.only_on("sqlite")
def test_marking_an_incident_as_expected_spares_the_lab_its_jobs(api):
    agent = Agent(api).announce().measure_history()
    api.send("PATCH", "incidents/1", {"state": "expected"})
    assert agent.lease() is None
    assert states(api) == [("confirm", "cancelled")]
