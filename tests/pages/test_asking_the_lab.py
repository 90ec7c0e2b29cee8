"""The pages offer a measurement or a bisection only where the lab would make it."""

import pytest

from support.api import commit, make_run, result, sha
from support.pages import HOME, read, sign_in
from support.simulated_agent import COMMITS, Agent, bearer

pytestmark = pytest.mark.only_on("sqlite")
PROPOSED = commit(COMMITS) | {"sha": sha("proposed")}


@pytest.fixture
def api(api):
    api.push(map(commit, range(COMMITS)), main=sha(COMMITS - 1))
    return api


def page(api, path):
    return read(api.http.get(f"{HOME}/{path}"))


def submit(api, path, **fields):
    """Send the page's request form, and follow its redirect."""
    form = page(api, path).fields | fields
    return api.http.post(f"{HOME}/requests", data=form, follow_redirects=True)


def sign_in_as(api, database, role):
    sign_in(api.http, bearer(database, role)["Authorization"].removeprefix("Bearer "))


def test_the_commit_page_asks_the_lab_once_and_shows_how_the_request_fares(api, database):
    agents = Agent(api).announce(), Agent(api, name="two", device="b200").announce()
    authorization, path = api.http.headers["Authorization"], f"commits/{sha(100)}"
    sign_in_as(api, database, "write")

    for _ in range(2):
        answer = submit(api, path, device="b200")
    assert answer.url.path == f"{HOME}/{path}"
    assert "Requested just now: Waiting" in read(answer).text
    assert "Measure this commit on h100" in read(answer).text
    submit(api, path)
    assert [(job["device"], job["created_by"]) for job in api.items("queue")] == [
        ("b200", "write"),
        ("h100", "write"),
    ]

    api.http.headers["Authorization"] = authorization
    for agent in agents:
        agent.serve_all()
    assert "Done It has been measured." in page(api, path).text


@pytest.mark.parametrize(
    ("role", "pull_requests", "shown"),
    [
        ("write", True, "asking for it takes the role ci or admin"),
        ("ci", False, 'no watch file has pull_requests = "approved"'),
        ("ci", True, "Measure this commit"),
    ],
)
def test_a_commit_off_the_branch_is_offered_only_where_an_agent_would_build_it(
    api, database, role, pull_requests, shown
):
    Agent(api).announce(pull_requests=pull_requests)
    api.upload(make_run(PROPOSED, branch="pull/7"))
    sign_in_as(api, database, role)
    path = f"commits/{PROPOSED['sha']}"
    assert shown in page(api, path).text

    submit(api, path, commit=PROPOSED["sha"])
    queued = [(job["branch"], job["approved"]) for job in api.items("queue")]
    assert queued == ([("pull/7", True)] if shown == "Measure this commit" else [])


def test_the_commit_page_says_what_stands_in_the_way_of_a_request(api, database):
    path = f"commits/{sha(100)}"
    assert "no agent is watching this project" in page(api, path).text
    Agent(api).announce()
    api.upload(make_run({"sha": "v1.2"}, branch="releases"))
    assert "it is a label" in page(api, "commits/v1.2").text
    del api.http.headers["Authorization"]
    assert "Sign in to have the lab measure it" in page(api, path).text
    sign_in_as(api, database, "read")
    assert "needs the write role" in page(api, path).text
    assert submit(api, path, commit=sha(100)).status_code == 403


def test_a_doubtful_row_of_compare_asks_for_its_device_alone(api, database):
    for device, slower in (("h100", 1.3), ("b200", 1)):
        Agent(api, name=device, device=device).announce()
        api.upload(make_run(99, device=device), make_run(100, result(value=slower), device=device))
    sign_in_as(api, database, "write")
    path = f"compare?base={sha(99)}&head={sha(100)}"
    buttons = [fields for tag, fields in page(api, path).elements if tag == "button"]
    assert [button["value"] for button in buttons if button.get("name") == "device"] == ["h100"]

    answer = submit(api, path, device="h100")
    assert str(answer.url).endswith(f"{HOME}/{path}")
    assert "The lab has been asked to measure it again." in read(answer).text
    assert [(job["device"], job["commits"]) for job in api.items("queue")] == [("h100", [sha(100)])]


def test_compare_says_why_a_doubtful_row_cannot_be_measured_again(api, database):
    api.upload(make_run(99), make_run(100, result(value=1.3)))
    path = f"compare?base={sha(99)}&head={sha(100)}"
    assert "cannot measure this commit: no agent is watching" in page(api, path).text
    Agent(api, name="other", device="b200").announce()
    assert "No agent would measure it again on this device." in page(api, path).text
    Agent(api).announce()
    sign_in_as(api, database, "read")
    assert "Measuring it again needs the write role." in page(api, path).text


def test_compare_says_that_a_pull_request_fails_the_gate_but_never_that_it_passes(api):
    api.upload(make_run(COMMITS - 1, result(), result("conv")))
    api.upload(make_run(PROPOSED, branch="pull/7"))
    assert "the gate" not in page(api, "compare?head=pull/7").text
    api.send("PUT", "policy", {"gate": {"lost": "fail"}})
    shown = page(api, "compare?head=pull/7").text
    assert "Fails the gate" in shown
    assert "not measured at the head, and the policy allows no loss" in shown


def test_a_bisection_is_offered_only_where_it_can_start(api):
    agent = Agent(api).measure_history()
    shown = page(api, "incidents/1").text
    assert "Start a bisection" not in shown
    assert "It cannot be bisected: no agent has a bench for these results" in shown

    agent.announce()
    assert "Start a bisection" in page(api, "incidents/1").text
    assert api.request("POST", "incidents/1/bisection").status_code == 202
    assert "Start a bisection" not in page(api, "incidents/1").text
