"""The triage form, which loses nothing that was typed, and the report for a bug tracker."""

import pytest

from opwatch.services.access import tokens
from support.api import commit, make_run, sha
from support.histories import history, steps
from support.pages import HOME, read, sign_in
from support.surfaces import report, store

pytestmark = pytest.mark.only_on("sqlite")

INCIDENT = f"{HOME}/incidents/1"
NOTE = "Half a <page> & more"
SLOWER = steps((1.0, 16), (1.3, 8))


@pytest.fixture
def form(api, token):
    """The incident's form with a note typed in. The API keeps a token of its own in `bearer`."""
    api.push(map(commit, range(24)), main=sha(23))
    store(api, *history({"add_bias": SLOWER}, every=2, extra=lambda _: {"bench": "ops"}))
    api.analyse()
    api.bearer = {"Authorization": f"Bearer {token}"}
    sign_in(api.http, token)
    return read(api.http.get(INCIDENT)).fields | {"note": NOTE}


def test_the_second_of_two_editors_is_told_and_keeps_the_note(api, form):
    api.request("PATCH", "incidents/1", json={"note": " Theirs.\r\n"}, headers=api.bearer)
    page = read(api.http.post(f"{INCIDENT}/triage", data=form), 409)
    assert "tester has changed the note" in page.text
    assert all(text in page.text for text in (NOTE, "Theirs."))
    assert f"{INCIDENT}?format=json" in page.values("href")
    read(api.http.post(f"{INCIDENT}/triage", data=page.fields | {"note": NOTE}))
    assert api.get("incidents/1")["note"] == NOTE


def test_changes_that_arrived_after_the_page_was_read_cannot_be_dismissed(api, form):
    store(api, *history({"matmul": steps((1.0, 16), (2.5, 8))}, device="pi5", every=2))
    api.analyse()
    refused = api.http.post(f"{INCIDENT}/triage", data=form | {"state": "expected"})
    assert "has grown since you read it" in read(refused, 409).text
    assert api.get("incidents/1")["state"] == "open"


@pytest.mark.parametrize("how", ["cookie expired", "token revoked"])
def test_a_note_outlasts_an_expired_sign_in(api, database, form, how):
    with database.write() as db:
        fresh = tokens.create(db, "fresh")
        if how == "token revoked":
            tokens.revoke(db, "tester")
        else:
            api.http.cookies.clear()
    asked = read(api.http.post(f"{INCIDENT}/triage", data=form | {"state": "noise"}), 401)
    assert NOTE in asked.text
    unsaved = read(api.http.post("/sign-in", data=asked.fields | {"token": fresh}))
    assert NOTE in unsaved.text
    assert api.get("incidents/1")["history"] == []
    read(api.http.post(unsaved.values("action")[-1], data=unsaved.fields | {"note": NOTE}))
    (event,) = api.get("incidents/1")["history"]
    assert (event["actor"], event["state"], event["note"]) == ("fresh", "noise", NOTE)


def test_the_bisect_button_saves_the_note_or_gives_it_back(api, form):
    assert NOTE in read(api.http.post(f"{INCIDENT}/bisection", data=form), 409).text
    offer = {"host": "lab", "branch": "main", "offers": [{"device": "h100", "bench": "ops"}]}
    api.request("PUT", "agents/lab", json=offer, headers=api.bearer)
    assert f"{INCIDENT}/bisection" in read(api.http.get(INCIDENT)).values("formaction")
    read(api.http.post(f"{INCIDENT}/bisection", data=form))
    assert api.get("incidents/1")["note"] == NOTE
    assert api.get("incidents/1/bisection")


def test_the_report_tells_the_whole_story_in_text_that_can_be_searched(api):
    runs = history({"add_bias": [*SLOWER, *steps((1.0, 4))]})
    runs[16]["commit"]["subject"] = "cuda: fuse @lee's kernels (#1234)"
    store(api, *runs[:24])
    (incident,) = api.incidents()
    api.send("PATCH", "incidents/1", {"state": "acknowledged", "note": "One.\nTwo."})
    text = report(api, incident)
    assert "**State:** acknowledged, and it needs attention" in text
    assert f"**Last good commit:** `{sha(15)[:7]}`" in text
    assert "**What remains:** still " in text
    assert "cuda: fuse `@lee`'s kernels (#1234)" in text
    assert "> One.\n> Two." in text
    assert "\u2060" not in text
    store(api, *runs[24:])
    assert "not analysed yet" in report(api, incident)
    api.analyse()
    assert f"**Recovered in:** `{sha(24)[:7]}`" in report(api, incident)


def test_the_report_has_a_builds_log_in_whole_lines(api):
    log = "[ 1%] Building CXX object\n" * 30 + "k.cu:7: \x1b[31merror\x1b[0m: ``` is undefined"
    store(api, make_run(0), make_run(1, {"name": "build", "status": "failed", "message": log}))
    text = report(api, *api.incidents())
    assert "object\nk.cu:7: error: ``` is undefined\n````" in text
    assert "\\n" not in text


def test_the_report_of_a_new_driver_sends_nobody_to_two_commits(api):
    def extra(number):
        return {"environment": {"driver": 580 if number < 16 else 590}, "command": "./bench"}

    store(api, *history({"add_bias": SLOWER}, extra=extra))
    text = report(api, *api.incidents())
    assert text.count("git checkout") == 1
    assert "in the old environment and in the new" in text
    assert "Commits in the range" not in text
