"""What a dismissal covers, and how people's triage meets the results and each other."""

import pytest

from support.api import commit, make_run, result, sha
from support.commands import opwatch
from support.histories import history, steps
from support.lived_in import exported
from support.surfaces import listen, needing_attention, outbox, set_state, store

pytestmark = pytest.mark.only_on("sqlite")

FLAT = steps((1.0, 28))
GELU = steps((1.0, 16), (1.1, 12))


def hashed(number):
    return {"build": {"hash": str(number)}}


def from_commit(number, level):
    return steps((1.0, number), (level, 28 - number))


def names(incident):
    return {
        (change["series"]["name"], change["series"]["device"]) for change in incident["changes"]
    }


def dismiss_gelu(api, state="expected", gelu=GELU):
    """h100 measures every commit, and commit 16 changes its gelu."""
    api.push(map(commit, range(28)), main=sha(27))
    listen(api)
    store(api, *history({"gelu": gelu}, extra=hashed))
    (incident,) = api.incidents()
    return set_state(api, incident, state)


def upload_pi5(api, **levels):
    store(api, *history(levels, device="pi5", every=3, extra=hashed))


@pytest.mark.only_on("sqlite", "postgresql")
@pytest.mark.parametrize(
    ("state", "seen", "later"),
    [("expected", 1.1, 2.5), ("noise", 1.1, 2.5), ("expected", "wrong", "wrong")],
)
def test_a_dismissal_does_not_swallow_another_case_of_a_slower_device(api, state, seen, later):
    dismissed = dismiss_gelu(api, state, from_commit(16, seen))
    upload_pi5(api, gelu=FLAT, matmul=from_commit(18, later))
    (opened,) = needing_attention(api)
    assert names(opened) == {("matmul", "pi5")}
    assert (opened["last_good"], opened["first_bad"]) == (sha(15), sha(18))
    assert sha(16)[:7] not in opened["summary"]
    assert names(api.get(f"incidents/{dismissed['id']}")) == {("gelu", "h100")}
    assert outbox(api) == [("confirmed", dismissed["id"]), ("confirmed", opened["id"])]


@pytest.mark.parametrize(("level", "is_covered"), [(1.11, True), (2.5, False)])
def test_the_same_case_on_another_device_is_covered_only_at_a_like_size(api, level, is_covered):
    dismissed = dismiss_gelu(api)
    upload_pi5(api, gelu=from_commit(16, level))
    assert len(needing_attention(api)) == (not is_covered)
    assert ("pi5" in api.get(f"incidents/{dismissed['id']}")["devices"]) == is_covered


@pytest.mark.slow
def test_a_like_change_leaves_once_it_proves_to_be_another_commits(api):
    dismiss_gelu(api)
    runs = history({"gelu": from_commit(18, 1.1)}, device="pi5", extra=hashed)
    store(api, *runs[::3])
    assert needing_attention(api) == []
    store(api, runs[16], runs[17])
    assert [incident["first_bad"] for incident in needing_attention(api)] == [sha(18)]


def test_a_change_that_outgrows_what_was_seen_reopens_its_incident(api):
    dismissed = dismiss_gelu(api, gelu=GELU[:18])
    reruns = [make_run(at, result("gelu", 2 + run / 100)) for at in (16, 17) for run in range(2)]
    store(api, *reruns)
    (reopened,) = needing_attention(api)
    assert (reopened["id"], reopened["state"]) == (dismissed["id"], "open")
    assert outbox(api) == [("confirmed", dismissed["id"]), ("reopened", dismissed["id"])]


def test_changes_that_were_seen_together_stay_dismissed_when_they_are_told_apart(api):
    runs = history({"a": from_commit(16, 1.3), "b": from_commit(18, 1.3)})
    api.push(map(commit, range(28)), main=sha(27))
    store(api, *runs[::3])
    set_state(api, *api.incidents(), "expected")
    store(api, runs[16], runs[17])
    assert [(it["first_bad"], it["state"]) for it in api.incidents()] == [
        (sha(16), "expected"),
        (sha(18), "expected"),
    ]


def test_a_dismissal_holds_for_changes_that_vanish_and_return(api):
    dismissed = dismiss_gelu(api)
    for head in (15, 27):
        api.push(main=sha(head))
        assert needing_attention(api) == []
    assert [(it["id"], names(it)) for it in api.incidents()] == [(1, names(dismissed))]


@pytest.mark.slow
def test_an_incident_that_was_opened_again_is_no_like_of_another_dismissal(api):
    first = dismiss_gelu(api)
    upload_pi5(api, gelu=from_commit(16, 2.5))
    set_state(api, *needing_attention(api), "expected")
    set_state(api, first, "open")
    api.request("POST", "reanalyse")
    assert [names(incident) for incident in needing_attention(api)] == [{("gelu", "h100")}]


def test_recovered_by_hand_lasts_until_a_newer_commit_still_has_it(api):
    incident = dismiss_gelu(api, "recovered")
    assert (incident["state"], needing_attention(api)) == ("recovered", [])
    store(api, make_run(28, result("gelu", 1.1)))
    (reopened,) = needing_attention(api)
    assert [(event["actor"], event["state"]) for event in reopened["history"]] == [
        ("tester", "recovered"),
        ("opwatch", "open"),
    ]


@pytest.mark.slow
def test_each_reopening_is_told_and_so_is_the_recovery_after_it(api):
    incident = dismiss_gelu(api, "recovered", from_commit(16, 1.5))
    for number in (28, 29):
        set_state(api, incident, "recovered")
        store(api, make_run(number, result("gelu", 1.5)))
        assert len(needing_attention(api)) == 1
    # The first fast point is an outlier, and the second is the fix.
    for number, level in enumerate([1.0, *[1.5] * 12, 1.0, 1.0], start=30):
        store(api, make_run(number, result("gelu", level)))
        api.incidents()
    events = [event for event, _ in outbox(api)]
    assert events == ["confirmed", "reopened", "reopened", "recovered", "reopened", "recovered"]


def test_recovered_by_hand_stays_when_the_next_commits_bear_it_out(api):
    dismiss_gelu(api, "recovered", from_commit(16, 1.5))
    for number in (28, 29):
        store(api, make_run(number, result("gelu", 1.0)))
        assert [(it["state"], it["recovered_in"]) for it in api.incidents()] == [
            ("recovered", sha(28))
        ]


def test_a_recovered_incident_can_be_opened_and_closed_again(api):
    store(api, *history({"gelu": steps((1.0, 12), (1.3, 8), (1.0, 8))}))
    (incident,) = api.incidents(state="recovered")
    assert set_state(api, incident, "open")["state"] == "open"
    api.request("POST", "reanalyse")
    assert len(needing_attention(api)) == 1
    assert set_state(api, incident, "recovered")["state"] == "recovered"
    assert needing_attention(api) == []


def test_an_edit_is_refused_if_it_would_overwrite_one_that_was_not_seen(api):
    dismiss_gelu(api, "acknowledged")

    def edit(**fields):
        return api.request("PATCH", "incidents/1", json=fields | {"seen": {"state": "open"}})

    refused = edit(state="noise")
    assert refused.status_code == 409
    assert "tester has changed the state" in refused.text
    assert [edit(note="Mine.").status_code, edit(state="acknowledged").status_code] == [200, 200]


@pytest.mark.slow
def test_an_export_keeps_what_a_dismissal_covers(api, new_database_url, open_api):
    dismiss_gelu(api)
    upload_pi5(api, gelu=from_commit(16, 1.1), matmul=from_commit(18, 2.5))
    before = [(it["id"], it["state"], names(it)) for it in api.incidents()]
    opwatch(url := new_database_url("sqlite"), "import", "-", stdin=exported(api))
    other = open_api(url)
    assert [(it["id"], it["state"], names(it)) for it in other.incidents()] == before
    assert exported(other).count(b'"type":"seen"') == 1
