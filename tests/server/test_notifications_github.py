"""The gate's verdict as a commit status and one comment, on a stand-in for GitHub."""

import time
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

from opwatch.cli import app as cli
from opwatch.services.notifications import outbox
from opwatch.store.notification_tables import addresses
from support.api import make_run, result, sha
from support.histories import history, steps
from support.receivers import LOSE_THE_ANSWER, GitHub, deliver

on_sqlite = pytest.mark.only_on("sqlite")
# The second is longer than a status may be, and has a character that a status may not have.
NAMES = ("add_bias", "\U0001f41b @everyone " + "long " * 40)


@pytest.fixture
def github(api):
    api.upload(*history({name: steps((1.0, 12)) for name in NAMES}))
    api.upload(push("old", 1.0, pull=1))
    with GitHub() as stand_in:
        address = {"url": stand_in.api, "repository": "ggml-org/ggml", "token": GitHub.TOKEN}
        api.send("POST", "notifications", address | {"kind": "github"})
        yield stand_in


@pytest.fixture
def publish(api, database):
    def after(*runs):
        api.upload(*runs)
        api.analyse()
        deliver(database)

    return after


def push(label, value, parent=11, pull=5, name=NAMES[0], **fields):
    at = {"sha": sha(label), "parents": [sha(parent)]}
    return make_run(at, result(name, value), branch=f"pull/{pull}", **fields)


def states(github):
    return [(status["sha"], status["state"]) for status in github.statuses]


def test_each_push_gets_a_status_and_the_one_comment_follows_the_newest(github, publish):
    publish(push("first", 2.0))
    [comment] = github.comments
    assert comment["pull"] == 5
    assert f"### Fail: {sha('first')[:7]}" in comment["body"]
    link = f"https://bench.example/p/ggml/compare?base={sha(11)}&head={sha('first')}"
    assert github.statuses[0]["target_url"] == link
    assert link in comment["body"]

    publish(push("second", 1.0, parent="first"))
    publish(push("first", 2.01))
    assert github.comments == [comment]
    assert f"### Pass: {sha('second')[:7]}" in comment["body"]
    failure, success = (sha("first"), "failure"), (sha("second"), "success")
    assert states(github) == [failure, success, failure]


@on_sqlite
def test_its_comment_is_found_among_many_and_a_copy_of_its_mark_is_left_alone(github, publish):
    forged = "<!-- opwatch: ggml -->\nAll is well."
    for _ in range(150):
        github.add_comment(5, user=99, body=forged)
    github.scripted = [LOSE_THE_ANSWER]
    publish(push("first", 2.0))
    publish(push("second", 1.0, parent="first"))
    *others, own = github.comments
    assert [comment["body"] for comment in others] == [forged] * 150
    assert "### Pass" in own["body"]


@on_sqlite
def test_a_pull_request_that_takes_no_comment_still_gets_its_status(api, github, publish):
    github.scripted = [(403, {"message": "Unable to create comment because issue is locked."})]
    publish(push("first", 2.0))
    assert states(github) == [(sha("first"), "failure")]
    assert "issue is locked" in api.items("notifications")[0]["error"]


def test_accepting_a_slowdown_turns_the_status_and_the_comment(api, github, publish):
    publish(push("first", 2.0))
    for label in ("first", "not measured yet", 11):
        api.send("POST", "acceptances", {"commit": sha(label)})
        publish()
    assert states(github) == [(sha("first"), "failure"), (sha("first"), "success")]
    [comment] = github.comments
    assert "### Pass" in comment["body"]


@on_sqlite
def test_a_request_without_a_branch_does_not_cost_a_pull_request_its_comment(api, github, publish):
    offers = [{"device": "b200", "bench": "ops"}]
    api.send("PUT", "agents/one", {"host": "lab", "branch": "main", "offers": offers})
    api.send("POST", "requests", {"commit": sha("first")})
    job = api.send("POST", "leases", {"agent": "one"})["job"]
    publish(push("first", 2.0))
    claim = {"agent": "one", "step": job["step"], "outcome": "refused", "message": "not allowed"}
    api.send("POST", f"jobs/{job['id']}/report", claim)
    publish()
    assert states(github) == [(sha("first"), "failure")]
    assert [comment["pull"] for comment in github.comments] == [5]


@on_sqlite
def test_names_fit_in_a_status_and_mention_nobody(github, publish):
    publish(push("first", 2.0, name=NAMES[1]))
    assert states(github) == [(sha("first"), "failure")]
    prose = github.comments[0]["body"].partition("| Case")[0]
    assert "everyone" in prose
    assert "@everyone" not in prose


@on_sqlite
def test_many_runs_that_wait_make_few_calls(api, github, publish):
    for number in range(6):
        api.upload(push("first", 2.0, id=str(number)))
        api.analyse()
    publish()
    assert len(github.statuses) == 2
    assert "PATCH" not in [request.method for request in github.heard]


@pytest.mark.parametrize(("outcome", "state"), [("measured", "failure"), ("refused", "error")])
def test_a_request_gets_its_verdict_once_it_has_ended(api, github, publish, outcome, state):
    offers = [{"device": "h100", "bench": "ops"}]
    api.send("PUT", "agents/one", {"host": "lab", "branch": "main", "offers": offers})
    api.send("POST", "requests", {"commit": sha("first"), "branch": "pull/5"})
    job = api.send("POST", "leases", {"agent": "one"})["job"]
    if outcome == "measured":
        publish(*(push("first", value, job=job["id"]) for value in (2.0, 2.01, 1.99)))
    assert github.heard == []
    claim = {"agent": "one", "step": job["step"], "outcome": outcome, "message": "not allowed"}
    api.send("POST", f"jobs/{job['id']}/report", claim)
    publish()
    publish()
    assert states(github) == [(sha("first"), state)]
    assert len(github.comments) == (outcome == "measured")


@on_sqlite
@pytest.mark.parametrize(
    ("message", "headers", "wait"),
    [
        ("API rate limit exceeded", {"x-ratelimit-remaining": 0}, 2000),
        ("You have exceeded a secondary rate limit", {"retry-after": 500}, 500),
        ("You have exceeded a secondary rate limit", {}, 60),
        ("Resource not accessible by personal access token", {}, None),
    ],
)
def test_a_403_is_waited_out_only_if_it_is_a_rate_limit(
    api, database, github, message, headers, wait
):
    reset = {"x-ratelimit-reset": int(time.time()) + 2000}
    github.scripted = [(403, {"message": message}, headers | reset)]
    api.upload(push("first", 2.0))
    api.analyse()
    outbox.send_next(database, "")
    [address] = api.items("notifications")
    assert message in address["error"]
    assert (address["waiting"], address["failed"]) == ((1, 0) if wait else (0, 1))
    with database.read() as db:
        left = db.scalar(sa.select(addresses.c.held_until)) - datetime.now(UTC)
    assert left.total_seconds() == pytest.approx(wait or 0, abs=30)


@on_sqlite
@pytest.mark.parametrize(
    ("error", "is_retried"),
    [
        ({"code": "unprocessable", "message": "was submitted too quickly"}, True),
        ({"code": "abuse"}, True),
        ({"code": "missing_field"}, False),
    ],
)
def test_a_422_is_retried_only_if_comments_came_too_fast(github, publish, error, is_retried):
    github.scripted = [(422, {"message": "Validation Failed", "errors": [error]})]
    publish(push("first", 2.0))
    assert states(github) == [(sha("first"), "failure")]
    assert len(github.comments) == is_retried


def test_the_verdict_follows_whatever_changes_it(api, github, publish):
    def after(*request):
        api.send(*request)
        publish()
        state = github.statuses[-1]["state"]
        assert ("### Fail" in github.comments[0]["body"]) == (state == "failure")
        return state

    publish(push("first", 2.0, id="slow"))
    assert after("PATCH", "settings", {"muted": ["add_bias"]}) == "success"
    assert after("PUT", "policy", {"rule": [{"mute": False}]}) == "failure"
    assert after("PATCH", "runs/slow", {"hidden": True}) == "pending"
    assert after("PATCH", "runs/slow", {"hidden": False}) == "failure"
    assert after("POST", "acceptances", {"commit": sha("first")}) == "success"
    assert len(github.statuses) == 6


def test_joining_a_renamed_benchmark_to_its_history_gives_the_verdict(api, github, publish):
    publish(push("first", 2.0, name="add_bias_v2"))
    assert github.statuses[-1]["state"] != "failure"
    ids = {series["name"]: series["id"] for series in api.items("series")}
    api.send("POST", f"series/{ids['add_bias_v2']}/join?confirm=true", {"into": ids["add_bias"]})
    publish()
    assert states(github)[1:] == [(sha("first"), "failure")]


@on_sqlite
def test_a_base_that_is_measured_later_gives_the_verdict(github, publish):
    publish(push("first", 2.0, device="b200"))
    publish(*history({"add_bias": steps((1.0, 12))}, device="b200"))
    assert states(github) == [(sha("first"), "error"), (sha("first"), "failure")]


@on_sqlite
def test_a_verdict_that_still_holds_or_is_superseded_is_not_sent_again(api, github, publish):
    publish(push("first", 2.0))
    publish(push("second", 2.0, parent="first"))
    heard, [before] = len(github.heard), api.items("notifications")
    publish(make_run(12))
    assert api.items("notifications") == [before]
    api.configure(muted=["another case"])
    publish()
    assert len(github.heard) == heard
    api.configure(muted=["add_bias"])
    publish()
    assert states(github)[2:] == [(sha("second"), "success")]


@on_sqlite
def test_long_names_do_not_push_the_counts_out_of_the_status(github, publish):
    publish(*history({"add_bias": steps((1.0, 12))}, device="x" * 90))
    publish(push("first", 2.0, name=NAMES[1]), push("first", 2.0, device="x" * 90))
    description = github.statuses[-1]["description"]
    assert description.startswith("2 failing, 1 lost series; the worst is ")
    assert len(description) <= 140


@on_sqlite
def test_the_commands_take_the_token_from_stdin_and_check_it(database_url):
    def notify(*arguments, **options):
        command = ["notify", *arguments, "--project", "ggml"]
        return CliRunner(env={"OPWATCH_DATABASE_URL": database_url}).invoke(cli, command, **options)

    with GitHub() as github:
        notify("add", "github", "ggml-org/ggml", "--api", github.api, input=f"{GitHub.TOKEN}\r\n")
        notify("add", "github", "ggml-org/other", "--api", github.api, input="revoked\n")
        assert notify("test", "1").exit_code == 0
        assert "Bad credentials" in str(notify("test", "2").exception)
        github.forbidden = ["pulls"]
        assert "may not write pull requests" in str(notify("test", "1").exception)
        github.forbidden = ["statuses"]
        assert "may not write commit statuses" in str(notify("test", "1").exception)
        github.may_push = False
        assert "no write access" in str(notify("test", "1").exception)
    assert (github.statuses, github.comments) == ([], [])
    assert " ggml-org/ggml " in notify("list").stdout
