"""What is news, and how it reaches a webhook or Slack."""

import base64
import hashlib
import hmac
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from email.utils import formatdate

import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

from opwatch.cli import app as cli
from opwatch.services import worker
from opwatch.services.access import projects
from opwatch.services.ingest import storing, validation
from opwatch.services.notifications import outbox
from opwatch.settings import Settings
from opwatch.store.notification_tables import addresses, deliveries
from opwatch_agent.wire import Run
from support.api import commit, make_run, result, sha
from support.histories import history, noisy, steps
from support.processes import wait_until
from support.receivers import LOSE_THE_ANSWER, TRICKLE, Receiver, Slack, deliver

SLOWER = history({"add_bias": steps((1.0, 16), (1.3, 8), (1.0, 6))})
REGRESSION, RECOVERY = SLOWER[:24], SLOWER[24:]

on_sqlite = pytest.mark.only_on("sqlite")


@pytest.fixture
def hook():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def heard(api, database, hook):
    """Uploads runs, and gives the types of all that the webhook has heard since it was added."""

    def after(*runs):
        api.upload(*runs)
        api.analyse()
        deliver(database)
        return hook.types

    return after


def listen(api, url, kind="webhook"):
    return api.send("POST", "notifications", {"kind": kind, "url": url})


def queue_test(api, url, kind="webhook"):
    added = listen(api, url, kind)
    api.send("POST", f"notifications/{added['id']}/test", None)
    return added


def standing(api):
    address = api.items("notifications")[0]
    return address["waiting"], address["sent"], address["failed"], address["error"]


def pause(database):
    with database.read() as db:
        return (db.scalar(sa.select(addresses.c.held_until)) - datetime.now(UTC)).total_seconds()


def test_an_incident_is_told_once_when_confirmed_and_once_when_it_recovers(
    api, database, hook, heard
):
    listen(api, hook.url)
    assert heard(*REGRESSION[:17]) == []
    assert [listed["confirmed"] for listed in api.incidents()] == [False]
    for run in REGRESSION[17:]:
        heard(run)
    with database.write() as db:
        projects.reanalyse(db, "ggml")
    assert heard() == ["incident.confirmed"]
    for run in RECOVERY:
        heard(run)
    assert hook.types == ["incident.confirmed", "incident.recovered"]

    confirmed, recovered = hook.messages
    assert confirmed["url"] == "https://bench.example/p/ggml/incidents/1"
    assert confirmed["incident"]["first_bad"] == sha(16)
    assert confirmed["text"].startswith("Regression 1 is confirmed. add_bias became 30% slower")
    assert recovered["text"].startswith(f"Regression 1 recovered in {sha(24)[:7]}.")


def test_an_incident_that_was_told_is_closed_when_it_vanishes_and_reopened_when_it_returns(
    api, hook, heard
):
    listen(api, hook.url)
    heard(*REGRESSION)
    for muted in (["add_bias"], [], ["add_bias"]):
        api.configure(muted=muted)
        heard()
    api.request("POST", "reanalyse")
    turns = ["confirmed", "vanished", "reopened", "vanished"]
    assert heard() == [f"incident.{turn}" for turn in turns]
    assert hook.messages[1]["text"].startswith(
        "Regression 1 has vanished, which is not a recovery."
    )
    assert api.http.get("/p/ggml/incidents/1").status_code == 200


@on_sqlite
@pytest.mark.parametrize("how", ["unconfirmed", "dismissed", "recovered"])
def test_nobody_is_told_that_an_incident_vanished_unless_they_take_it_to_stand(
    api, hook, heard, how
):
    listen(api, hook.url)
    heard(*REGRESSION[: 17 if how == "unconfirmed" else None])
    if how == "dismissed":
        api.send("PATCH", "incidents/1", {"state": "expected"})
    told = heard(*RECOVERY if how == "recovered" else ())
    api.configure(muted=["add_bias"])
    assert heard() == told
    assert api.get("incidents/1")["standing"] == "vanished"


@pytest.mark.slow
def test_a_bisection_is_told_although_no_run_follows_its_end(api, hook, heard):
    listen(api, hook.url)
    api.push(map(commit, range(130)), main=sha(129))
    offers = [{"device": "h100", "bench": "ops"}]
    api.send("PUT", "agents/one", {"host": "lab", "branch": "main", "offers": offers})
    numbers, ids = {sha(at): at for at in range(130)}, iter(range(10_000))

    def run(at, **fields):
        value = noisy(1.5 if at >= 83 else 1, run_id := str(next(ids)))
        return make_run(at, result(value=value), bench="ops", id=run_id, **fields)

    assert heard(*map(run, range(0, 130, 8))) == ["incident.confirmed"]
    while job := api.send("POST", "leases", {"agent": "one"})["job"]:
        heard(*(run(numbers[commit], job=job["id"]) for commit in job["commits"] * job["rounds"]))
        claim = {"agent": "one", "step": job["step"], "outcome": "measured"}
        api.send("POST", f"jobs/{job['id']}/report", claim)
    assert heard() == heard() == ["incident.confirmed", "incident.bisected"]
    assert f"is bisected. The culprit is {sha(83)[:7]}." in hook.messages[1]["text"]


@pytest.mark.slow
def test_a_merge_is_not_told_again_even_if_the_survivor_was_never_told(api, hook, heard):
    listen(api, hook.url)
    api.push(map(commit, range(40)), main=sha(39))
    early = history({"add_bias": steps((1.0, 20), (1.3, 20))}, device="a")
    heard(*early[:21])
    heard(*history({"add_bias": steps((1.0, 22), (1.3, 18))}, device="b"))
    assert [listed["confirmed"] for listed in api.incidents()] == [False, True]
    assert hook.types == ["incident.confirmed"]

    for run in api.items("runs", commit=sha(20), device="a"):
        api.send("PATCH", f"runs/{run['id']}", {"hidden": True})
    heard(*early[22:])
    assert [(listed["id"], listed["devices"]) for listed in api.incidents()] == [(1, ["a", "b"])]
    assert hook.types == ["incident.confirmed"]


@on_sqlite
def test_imported_history_is_never_told(api, database, hook, heard):
    listen(api, hook.url)
    with database.write() as db:
        for run in REGRESSION:
            storing.store(
                db, validation.prepare(Run.model_validate(run), Settings()), imported=True
            )
    assert [listed["confirmed"] for listed in api.incidents()] == [True]
    assert heard() == heard(*RECOVERY) == []


@on_sqlite
def test_an_address_hears_only_what_happens_after_it_was_added(api, hook, heard):
    heard(*REGRESSION)
    listen(api, hook.url)
    assert heard() == []
    assert heard(*RECOVERY) == ["incident.recovered"]


@on_sqlite
@pytest.mark.parametrize("runs", [SLOWER, history({"add_bias": steps((1.3, 16), (1.0, 8))})])
def test_what_needs_nobody_is_not_told(api, hook, heard, runs):
    """A regression that has recovered by the time it is found, and an improvement."""
    listen(api, hook.url)
    assert heard(*runs) == []
    assert [listed["confirmed"] for listed in api.incidents()] == [True]


@on_sqlite
def test_a_repeat_has_the_same_id_and_each_attempt_is_signed(api, database, hook):
    hook.scripted = [LOSE_THE_ANSWER]
    key = base64.b64decode(queue_test(api, hook.url)["secret"].removeprefix("whsec_"))
    deliver(database)
    assert len(hook.heard) == 2
    [delivery_id] = {request.headers["Webhook-Id"] for request in hook.heard}
    for request in hook.heard:
        timestamp = request.headers["Webhook-Timestamp"]
        digest = hmac.new(
            key, f"{delivery_id}.{timestamp}.".encode() + request.body, hashlib.sha256
        )
        assert (
            request.headers["Webhook-Signature"]
            == f"v1,{base64.b64encode(digest.digest()).decode()}"
        )
        assert int(timestamp) == pytest.approx(time.time(), abs=300)


def test_retries_are_spaced_and_bounded_and_keep_the_order(api, database, hook, heard):
    hook.scripted = [(500, "broken")] * outbox.MOST_ATTEMPTS
    queue_test(api, hook.url)
    api.upload(*REGRESSION)
    api.analyse()
    assert outbox.send_next(database, "")
    assert standing(api) == (2, 0, 0, "HTTP 500: broken")
    assert 0 < pause(database) <= outbox.RETRY_SECONDS[0]
    assert heard() == ["incident.confirmed"]
    assert len(hook.heard) == outbox.MOST_ATTEMPTS + 1
    assert standing(api) == (0, 1, 1, None)


@on_sqlite
def test_a_stale_delivery_gets_one_attempt(api, database, hook):
    hook.scripted = [(500, "broken")]
    queue_test(api, hook.url)
    with database.write() as db:
        db.execute(sa.update(deliveries).values(created_at=datetime.now(UTC) - timedelta(days=2)))
    deliver(database)
    assert standing(api) == (0, 0, 1, "HTTP 500: broken")


def test_many_senders_send_each_delivery_once(api, database, hook):
    added = listen(api, hook.url)
    for _ in range(5):
        api.send("POST", f"notifications/{added['id']}/test", None)
    with ThreadPoolExecutor(6) as pool:
        while standing(api)[0]:
            list(pool.map(lambda _: outbox.send_next(database, ""), range(6)))
    assert len(hook.heard) == len({request.headers["Webhook-Id"] for request in hook.heard}) == 5


@on_sqlite
def test_a_wait_can_be_asked_for_as_a_date(api, database, hook):
    hook.scripted = [(503, "", {"Retry-After": formatdate(time.time() + 900, usegmt=True)})]
    queue_test(api, hook.url)
    outbox.send_next(database, "")
    assert 800 < pause(database) <= 900


@on_sqlite
@pytest.mark.slow
def test_a_success_whose_body_breaks_off_is_not_sent_again(api, database, hook):
    hook.scripted = [(200, "o", {"Content-Length": 2})]
    queue_test(api, hook.url)
    deliver(database)
    assert (len(hook.heard), standing(api)) == (1, (0, 1, 0, None))


@on_sqlite
def test_a_redirect_is_not_followed(api, database, hook):
    hook.scripted = [(307, "", {"Location": f"{hook.url}/elsewhere"})]
    queue_test(api, hook.url)
    deliver(database)
    assert len(hook.heard) == 1
    assert "HTTP 307: a redirect, which is not followed" in standing(api)[3]


@on_sqlite
def test_an_answer_that_never_ends_is_cut_off(api, database, hook, monkeypatch):
    monkeypatch.setattr(outbox, "ATTEMPT_SECONDS", 0.3)
    hook.scripted = [TRICKLE]
    queue_test(api, hook.url)
    outbox.send_next(database, "")
    assert standing(api) == (1, 0, 0, "no whole answer within 0.3 s")


@on_sqlite
def test_a_slow_receiver_holds_up_neither_analysis_nor_other_addresses(api, database, hook):
    stop = threading.Event()
    with Receiver() as slow:
        slow.scripted = [TRICKLE]
        queue_test(api, slow.url)
        listen(api, hook.url)
        worker.start_notifying(database, "", stop)
        try:
            wait_until(lambda: slow.heard, "the slow receiver to be called")
            api.upload(*REGRESSION)
            api.analyse()
            wait_until(lambda: hook.types == ["incident.confirmed"], "the other to hear")
            assert standing(api) == (2, 0, 0, None)
        finally:
            stop.set()
    for thread in threading.enumerate():
        if thread.name == "notify":
            thread.join()


@on_sqlite
def test_slack_gets_names_as_text_within_its_limits(api, database):
    name = "<!channel> *now* & <https://example.invalid|here>" + "&" * 900
    with Slack() as slack:
        listen(api, slack.url + Slack.PATH, "slack")
        api.configure(simulated=True)
        api.upload(*history({name: steps((1.0, 16), (1.3, 8))}, device="<@U1>" + "<" * 900))
        api.analyse()
        deliver(database)
    [message] = slack.messages
    story, link = (block["text"] for block in message["blocks"])
    assert story["type"] == "plain_text"
    assert story["text"].startswith("ggml (simulated data): Regression 1 is confirmed. &lt;!chan")
    assert "<" not in story["text"] + message["text"]
    assert link["text"] == "<https://bench.example/p/ggml/incidents/1|Open in opwatch>"


@on_sqlite
def test_slacks_rate_limit_is_waited_out_and_its_refusals_are_final(api, database):
    with Slack() as slack:
        slack.scripted = [(429, "rate_limited", {"Retry-After": 900}), (410, "channel_is_archived")]
        queue_test(api, slack.url + Slack.PATH, "slack")
        assert [outbox.send_next(database, "") for _ in range(2)] == [True, False]
        assert 800 < pause(database) <= 900
        deliver(database)
    assert standing(api) == (0, 0, 1, "HTTP 410: channel_is_archived")


@on_sqlite
def test_secrets_are_neither_shown_again_nor_logged(api, database, hook, caplog):
    path = "/hooks/a-secret-path?key=a-secret-query"
    hook.scripted = [(404, f"Cannot POST {path}")]
    key = queue_test(api, hook.url + path)["secret"]
    deliver(database)
    shown = json.dumps(api.items("notifications")) + caplog.text
    assert shown.count("Cannot POST") == 2
    assert "a-secret" not in shown
    assert key not in shown


@on_sqlite
@pytest.mark.parametrize(
    ("path", "said", "shown"),
    [
        ("/?v=1&key=a-secret-key", "/?v=1&amp;key=a-secret-key", "/?v=1&amp;key=…"),
        ("/?key=a-secret%2Bkey", "no key a-secret+key", "no key …"),
        ("/a-secret-path", "x" * 288 + "/a-secret-path" + "y" * 99, "x" * 288 + "…y"),
    ],
    ids=["escaped", "decoded", "where the cause is cut"],
)
def test_a_secret_is_hidden_however_an_error_quotes_it(api, database, hook, path, said, shown):
    hook.scripted = [(404, said)]
    queue_test(api, hook.url + path)
    deliver(database)
    assert standing(api)[3] == f"HTTP 404: {shown}"


@on_sqlite
@pytest.mark.parametrize(
    "address",
    [
        {"kind": "webhook"},
        {"kind": "webhook", "url": "file:///tmp/hook"},
        {"kind": "slack", "url": "hooks.example.invalid/services/x"},
        {"kind": "slack", "url": "http://example.invalid:99999/"},
        {"kind": "github", "repository": "a/b"},
        {"kind": "github", "repository": "../..", "token": "t"},
        {"kind": "github", "repository": "a/b", "token": "t\r\nHeader: x"},
    ],
)
def test_a_bad_address_is_refused(api, address):
    assert api.request("POST", "notifications", json=address).status_code == 422


@on_sqlite
def test_the_commands_add_list_test_and_remove_an_address(database_url, hook):
    def notify(*arguments):
        command = ["notify", *arguments, "--project", "ggml"]
        return CliRunner(env={"OPWATCH_DATABASE_URL": database_url}).invoke(cli, command)

    assert notify("add", "webhook", f"{hook.url}/a-secret").stdout.startswith("whsec_")
    assert "has this address already" in str(
        notify("add", "slack", f"{hook.url}/a-secret").exception
    )
    assert str(notify("add", "slack", "nowhere").exception).startswith("url: must be a web address")
    assert notify("test", "1").exit_code == 0
    assert hook.types == ["test"]
    hook.scripted = [(404, "no_service")]
    assert str(notify("test", "1").exception).endswith("failed: HTTP 404: no_service")
    row = notify("list").stdout.splitlines()[1].split()
    assert row == ["1", "ggml", "webhook", hook.url.removeprefix("http://"), "0", "0", "0"]
    assert notify("remove", "1").exit_code == 0
    assert len(notify("list").stdout.splitlines()) == 1
