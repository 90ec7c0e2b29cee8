"""Explanations through the API, from a stand-in agent whose results and clues are simulated."""

import pytest

from opwatch.services.notifications import events
from opwatch.store.job_tables import agents as agent_rows
from opwatch.store.job_tables import explanations as explanation_rows
from support import pages
from support.api import PROJECT, commit, make_run, result, sha
from support.clock import let_pass
from support.commands import opwatch
from support.lived_in import exported
from support.receivers import GitHub, Receiver, Slack, deliver
from support.simulated_agent import COMMITS, CULPRIT, Agent, ask, set_back, slower_from
from support.surfaces import listen, outbox

on_sqlite = pytest.mark.only_on("sqlite")
NAME = "<script>add_bias</script>"
CLUE = f"{NAME} has 1 division where it had none."
WHERE = {"file": "libk.so", "arch": "x86-64"}
DOCUMENT = {
    "clues": [{"kind": "division", "function": NAME, "text": CLUE, **WHERE}],
    "functions": [
        {
            "name": NAME,
            "change": "changed",
            "before": {"divisions": 0},
            "after": {"divisions": 1},
            "code": [{"mark": "changed", "before": f"call {NAME}", "after": "divss xmm0, xmm1"}],
            **WHERE,
        }
    ],
    "unchanged": 30,
    "warnings": [],
    "profile": {
        "functions": [
            {
                "name": NAME,
                "file": "libk.so",
                "code": "changed",
                "before": 1,
                "after": 2,
                "added_share": 1,
            }
        ],
        "before": 1,
        "after": 2,
    },
    "files": [{"path": f"{NAME}.c", "functions": [NAME], "added": 1, "patch": f"+{NAME}"}],
}
PAGE = f"/p/{PROJECT}/incidents/1"


@pytest.fixture
def api(api):
    api.push(map(commit, range(COMMITS)), main=sha(COMMITS - 1))
    return api


def next_task(agent):
    """Serve jobs until a lease asks for an explanation, or for nothing."""
    while True:
        lease = agent.api.send("POST", "leases", {"agent": agent.name})
        if not lease["job"]:
            return lease["explain"]
        agent.serve(lease["job"])


def answer(agent, task, **report):
    body = {"agent": agent.name} | (report or {"explanation": DOCUMENT})
    return agent.api.request("PUT", f"explanations/{task['id']}", json=body)


def explainer(api, truth=None, **fields):
    return Agent(api, truth, **fields).announce(explains=True)


def hear(database):
    events.sweep(database)
    deliver(database)


def status_of(api):
    return api.request("GET", "incidents/1/explanation").status_code


def test_a_regression_is_explained_once_it_is_down_to_one_commit(api):
    agent = explainer(api).measure_history()
    task = next_task(agent)
    assert (task["base"], task["head"]) == (sha(CULPRIT - 1), sha(CULPRIT))
    assert (task["case_name"], task["slowdown"]) == ("add_bias", pytest.approx(1.5, rel=0.03))
    assert status_of(api) == 404
    assert "has not answered yet" in pages.read(api.http.get(PAGE)).text

    assert [answer(agent, task).status_code for _ in range(2)] == [204, 204]
    stored = api.get("incidents/1/explanation")
    assert (stored["clues"], stored["head"]) == (DOCUMENT["clues"], sha(CULPRIT))
    assert api.get("incidents/1")["clue"] == CLUE
    assert next_task(agent) is None

    page = api.http.get(PAGE)
    assert NAME not in page.text
    for text in (CLUE, "Time by function", "divisions: 0 → 1", "divss xmm0, xmm1", f"+{NAME}"):
        assert text in pages.read(page).text
    assert "has 1 division" in api.http.get(f"{PAGE}/report.md").text
    span = {"base": sha(80), "head": sha(88), "format": "markdown"}
    assert "has 1 division" in api.request("GET", "report", params=span).text


@on_sqlite
@pytest.mark.slow
def test_an_agent_that_does_not_say_that_it_explains_is_never_asked(api):
    old = Agent(api).announce().measure_history()
    assert next_task(old) is None
    refusal = api.request("POST", "incidents/1/explanation")
    assert (refusal.status_code, "no agent that explains" in refusal.text) == (409, True)

    upgraded = explainer(api, name="two")
    api.analyse()
    assert next_task(old) is None
    task = next_task(upgraded)
    assert answer(old, task).status_code == 409


@on_sqlite
@pytest.mark.slow
def test_an_improvement_is_explained_by_hand_and_a_failure_may_be_tried_again(api):
    agent = explainer(api, lambda at: result(value=1 if at >= CULPRIT else 2)).measure_history()
    assert next_task(agent) is None
    assert api.send("POST", "incidents/1/explanation", None)["state"] == "waiting"
    task = next_task(agent)
    assert task["slowdown"] == pytest.approx(0.5, rel=0.03)
    answer(agent, task, message="The agent said: it does not build.")
    assert "could not be compared. The agent said" in pages.read(api.http.get(PAGE)).text
    assert next_task(agent) is None

    api.send("POST", "incidents/1/explanation", None)
    answer(agent, next_task(agent))
    assert status_of(api) == 200
    api.send("POST", "incidents/1/explanation", None)
    answer(agent, next_task(agent), message="The disk is full.")
    assert status_of(api) == 200

    # It was about the whole range, and says nothing of the one commit that a bisection finds.
    api.send("POST", "incidents/1/bisection", None)
    assert next_task(agent) is None
    assert status_of(api) == 404


@on_sqlite
@pytest.mark.slow
def test_one_that_kills_its_agents_is_given_up(api, database):
    first = explainer(api).measure_history()
    task = next_task(first)
    second = explainer(api, name="two")
    assert next_task(second) is None
    set_back(database, agent_rows.c.last_contact_at, minutes=5)
    assert [next_task(second), next_task(second), next_task(second)] == [task, task, None]
    assert "Given up after 3 attempts" in api.request("GET", "incidents/1/explanation").text


@on_sqlite
def test_a_document_that_is_too_large_or_unsound_is_refused(api):
    agent = explainer(api).measure_history()
    task = next_task(agent)
    assert (
        answer(agent, task, explanation=DOCUMENT | {"warnings": ["x" * 2**19]}).status_code == 413
    )
    assert answer(agent, task, explanation=DOCUMENT | {"summary": "\0"}).status_code == 422
    assert status_of(api) == 404


@on_sqlite
@pytest.mark.slow
def test_it_is_in_the_export(api, new_database_url, open_api):
    agent = explainer(api).measure_history()
    answer(agent, next_task(agent))
    url = new_database_url("sqlite")
    opwatch(url, "import", "-", stdin=exported(api))
    moved = open_api(url)
    moved.analyse()
    assert moved.get("incidents/1/explanation") == api.get("incidents/1/explanation")
    assert moved.get("incidents/1")["clue"] == CLUE


@on_sqlite
@pytest.mark.parametrize("late", [False, True])
@pytest.mark.slow
def test_the_bisections_message_carries_the_clue_unless_that_is_late(api, database, late):
    with Receiver() as hook, Slack() as slack:
        api.send("POST", "notifications", {"kind": "webhook", "url": hook.url})
        api.send("POST", "notifications", {"kind": "slack", "url": slack.url + Slack.PATH})
        agent = explainer(api).measure_history()
        task = next_task(agent)
        hear(database)
        assert hook.types == ["incident.confirmed"]
        if late:
            set_back(database, explanation_rows.c.created_at, hours=1)
            hear(database)
        answer(agent, task)
        hear(database)
        hear(database)
    assert hook.types[1:] == ["incident.bisected", "incident.explained"][: 1 + late]
    assert hook.messages[-1]["text"].endswith(CLUE)
    assert hook.messages[-1]["incident"]["clue"] == CLUE
    assert "&lt;/script&gt; has 1 division" in slack.messages[-1]["text"]


@on_sqlite
@pytest.mark.slow
def test_an_upgraded_agent_explains_old_incidents_and_nobody_is_told_again(api, database):
    listen(api)
    agent = Agent(api).announce().measure_history()
    agent.serve_all()
    told = outbox(api)
    assert told == [("confirmed", 1), ("bisected", 1)]

    let_pass(database, hours=2)
    answer(agent, next_task(agent.announce(explains=True)))
    assert [incident["clue"] for incident in api.incidents()] == [CLUE]
    assert outbox(api) == told


def measure_request(api, agent, value):
    """A pull request on commit 128, measured as a real agent does, beside its merge base."""
    head = {"sha": sha("head"), "parents": [sha(128)]}
    api.push([head])
    ask(api, "head", branch="pull/7")
    job = agent.lease()
    for turn in range(job["rounds"]):
        agent.measure(128, job=job["id"])
        run = make_run(head, result(value=value + turn / 999), bench="ops", branch="pull/7")
        api.upload(run | {"id": f"head-{turn}", "job": job["id"]})
    agent.say(job, "report", outcome="measured")
    api.analyse()


def test_a_gate_that_fails_on_a_requested_commit_gets_the_clues_in_its_comment(api, database):
    agent = explainer(api, slower_from()).measure_history()
    with GitHub() as github:
        address = {"url": github.api, "repository": "ggml-org/ggml", "token": GitHub.TOKEN}
        api.send("POST", "notifications", address | {"kind": "github"})
        measure_request(api, agent, 2.0)
        gate = api.get("gate", head=sha("head"))
        assert (gate["verdict"], gate["explaining"], gate["clues"]) == ("fail", True, [])
        hear(database)
        task = next_task(agent)
        assert (task["base"], task["head"], task["approved"]) == (sha(128), sha("head"), True)
        answer(agent, task)
        hear(database)
    gate = api.get("gate", head=sha("head"))
    assert (gate["explaining"], gate["clues"]) == (False, [CLUE])
    [comment] = github.comments
    assert r"1. \<script\>add\_bias\</script\> has 1 division" in comment["body"]
    linked = pages.read(api.http.get(f"{pages.HOME}/compare?base={sha(128)}&head={sha('head')}"))
    assert all(words in linked.text for words in ("Fails the gate", CLUE))


@on_sqlite
def test_a_gate_that_passes_is_not_explained(api):
    agent = explainer(api, slower_from()).measure_history()
    measure_request(api, agent, 1.0)
    assert next_task(agent) is None
