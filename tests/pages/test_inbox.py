"""Working through the list of incidents with forms alone, as a browser without scripts does."""

import pytest

from opwatch.services.access import tokens
from support import inboxes
from support.pages import HOME, read, sign_in

pytestmark = pytest.mark.only_on("sqlite")

LIST = f"{HOME}/incidents"


@pytest.fixture
def ids(api, token):
    numbers = inboxes.fill(api)
    api.bearer = {"Authorization": f"Bearer {token}"}
    sign_in(api.http, token)
    return numbers


def ticking(page, *boxes, **typed):
    """What the list's form sends when these boxes are ticked."""
    hidden = {
        name: text for name, text in page.fields.items() if name.startswith(("csrf", "shown"))
    }
    return hidden | {f"pick_{box}": page.fields[f"pick_{box}"] for box in boxes} | typed


def state_of(api):
    return {incident["id"]: incident["state"] for incident in api.incidents()}


def test_all_that_match_are_dismissed_in_one_step_and_come_back_with_undo(api, ids, monkeypatch):
    monkeypatch.setattr("opwatch.pages.routes.inbox._ON_A_PAGE", 1)
    before, page = state_of(api), read(api.http.get(f"{LIST}?q=h100&state=attention"))
    form = ticking(page, "all", state="expected", assignee="", note="")
    saved = read(api.http.post(page.values("action")[-1], data=form))
    assert "For 2 incidents, you set the state to expected." in saved.text
    assert state_of(api) == before | {ids["flash_attn"]: "expected", ids["softmax"]: "expected"}
    undone = read(api.http.post(saved.values("action")[-1], data={"csrf": form["csrf"]}))
    assert "2 found 2 need attention" in undone.text
    assert state_of(api) == before


def test_a_stale_list_adds_its_note_but_overwrites_no_state(api, ids):
    page, number = read(api.http.get(LIST)), ids["matmul"]
    theirs = {"state": "acknowledged", "note": "Theirs."}
    api.request("PATCH", f"incidents/{number}", json=theirs, headers=api.bearer)
    form = ticking(page, ids["flash_attn"], number, note="Mine.")
    refused = read(api.http.post(f"{LIST}/triage", data=form | {"state": "noise"}), 409)
    assert f"for #{number}, tester has changed the state" in refused.text
    assert "Mine." in refused.text
    assert len(refused.values("checked")) == 2
    assert "noise" not in state_of(api).values()
    read(api.http.post(f"{LIST}/triage", data=form))
    assert api.get(f"incidents/{number}")["note"] == "Theirs.\n\nMine."


@pytest.mark.parametrize(
    ("form", "reason"),
    [({"note": "Mine."}, "select at least one"), ({"pick_1": "[", "note": "Mine."}, "selection")],
)
def test_a_wrong_selection_gives_the_note_back(api, ids, form, reason):
    sent = ticking(read(api.http.get(LIST))) | form
    page = read(api.http.post(f"{LIST}/triage", data=sent), 422)
    assert all(text in page.text for text in (reason, "Mine."))


def test_a_selection_outlasts_an_expired_sign_in_and_a_reader_cannot_triage(api, database, ids):
    form = ticking(read(api.http.get(LIST)), ids["matmul"], note="Mine.")
    with database.write() as db:
        fresh, reader = tokens.create(db, "fresh"), tokens.create(db, "reader", "read")
        tokens.revoke(db, "tester")
    asked = read(api.http.post(f"{LIST}/triage", data=form), 401)
    unsaved = read(api.http.post("/sign-in", data=asked.fields | {"token": fresh}))
    read(api.http.post(unsaved.values("action")[-1], data=unsaved.fields | {"note": "Mine."}))
    assert [incident["note"] for incident in api.incidents(q="matmul")] == ["Mine."]
    sign_in(api.http, reader)
    page = read(api.http.get(LIST))
    assert "pick_all" not in page.fields
    read(api.http.post(f"{LIST}/triage", data=form | {"csrf": page.fields["csrf"]}), 403)


def test_saving_goes_on_to_the_next_within_the_filter(api, ids):
    first, second = (f"{LIST}/{ids[name]}" for name in ("flash_attn", "softmax"))
    page = read(api.http.get(f"{first}?device=h100"))
    assert "1 of 3" in page.text
    assert f"{second}?device=h100" in page.values("href")
    saved = api.http.post(page.values("action")[-1], data=page.fields | {"state": "noise"})
    assert str(saved.url).endswith(f"{second}?device=h100")
    assert "1 of 2" in read(saved).text


def test_a_case_is_muted_from_its_incident_and_unmuted_on_the_policys_page(api, ids):
    incident = f"{LIST}/{ids['matmul']}"
    form = read(api.http.get(incident)).fields | {"note": "Mine.", "mute_days": "7"}
    assert "Mine." in read(api.http.post(f"{incident}/mute", data=form), 422).text
    muted = read(api.http.post(f"{incident}/mute", data=form | {"mute_reason": "Flaky."}))
    assert all(text in muted.text for text in ("Muted ops/matmul until", "Flaky.", "Mine."))
    for page in (muted, read(api.http.get(LIST))):
        assert "You muted ops/matmul until" in page.text
        assert not any("/undo/" in action for action in page.values("action"))
    api.analyse()
    assert "muted, or no longer in the results" in read(api.http.get(incident)).text
    policy = read(api.http.get(f"{HOME}/policy"))
    read(api.http.post(policy.values("action")[-1], data=policy.fields))
    assert api.items("mutes") == []
