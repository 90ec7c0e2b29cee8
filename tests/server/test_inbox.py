"""Triage in bulk and its undo, search, owners, mutes, and destinations with a filter."""

from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

from opwatch.cli import app
from opwatch.services.access import tokens
from opwatch.services.export.restoring import restore
from opwatch.services.export.writing import lines_of
from opwatch.services.policy import rules
from opwatch.settings import Settings
from opwatch.store import projects
from opwatch.store.notification_tables import deliveries
from support import inboxes
from support.api import PROJECT, commit, sha
from support.histories import history, steps
from support.surfaces import store

OWNERS = {"rule": [{"match": {"name": "flash*"}, "owner": "attention"}]}


@pytest.fixture
def ids(api):
    return inboxes.fill(api)


@pytest.fixture
def bob(database):
    with database.write() as db:
        return {"Authorization": f"Bearer {tokens.create(db, 'bob')}"}


def fields(api, number, *names):
    incident = api.get(f"incidents/{number}")
    return tuple(incident[name] for name in names)


def test_many_are_triaged_together_or_not_at_all(api, ids):
    both = [ids["matmul"], ids["softmax"]]
    edit = {"state": "expected", "assignee": "me", "note": "Planned."}
    assert api.request("PATCH", "incidents", json=edit | {"ids": [*both, 99]}).status_code == 404
    assert fields(api, both[0], "state", "history") == ("open", [])
    for body in ({"ids": both}, edit | {"ids": []}, edit | {"ids": [2**40]}, edit):
        assert api.request("PATCH", "incidents", json=body).status_code == 422
    receipt = api.send("PATCH", "incidents", edit | {"ids": both * 2})
    assert [(it["id"], it["state"], it["assignee"]) for it in receipt["items"]] == [
        (number, "expected", "tester") for number in both
    ]
    assert [it["id"] for it in api.incidents(needs_attention=True)] == [ids["flash_attn"]]


def test_undo_restores_every_field_but_leaves_what_others_did_since(api, ids, bob):
    first, second = ids["matmul"], ids["softmax"]
    api.send("PATCH", f"incidents/{first}", {"state": "acknowledged", "note": "Before."})
    names = ("state", "cause", "note", "link", "assignee", "needs_attention", "evidence")
    before = fields(api, first, *names)
    edit = {"state": "noise", "cause": "machine", "note": "Oops.", "assignee": "ada"}
    undo = (
        f"incidents/undo/{api.send('PATCH', 'incidents', edit | {'ids': [first, second]})['undo']}"
    )
    api.request("PATCH", f"incidents/{second}", json={"note": "Bob's."}, headers=bob)
    assert api.request("POST", undo, headers=bob).status_code == 404
    assert api.send("POST", undo, None) == {"restored": [first], "kept": [second]}
    assert fields(api, first, *names) == before
    assert fields(api, second, "note") == ("Bob's.",)
    assert api.request("POST", undo).status_code == 404


def test_a_search_finds_cases_devices_commits_and_text(api, ids):
    api.send("PATCH", f"incidents/{ids['softmax']}", {"note": "Größer by 100%, after NVCC."})
    api.send("POST", "commits", {"tags": {"v1.2": sha(24)}})
    noted = api.send("PATCH", "incidents", {"ids": [ids["softmax"]], "note": "A zebra."})
    api.send("POST", f"incidents/undo/{noted['undo']}", None)
    expected = {
        "FLASH": {"flash_attn"},
        "ops/matmul": {"matmul"},
        "h100 regression": {"flash_attn", "softmax"},
        "b200 softmax": set(),
        sha(16)[:7]: {"matmul"},
        sha(16): {"matmul"},
        sha(15): {"matmul"},
        sha(14): set(),
        "slower": {"flash_attn", "matmul", "softmax"},
        "FASTER h100": {"concat"},
        "zebra": set(),
        "v1.2": {"concat"},
        "GRÖßER nvcc": {"softmax"},
        "%": {"softmax"},
        "_": {"flash_attn"},
        f"#{ids['concat']}": {"concat"},
    }
    for q, names in expected.items():
        assert {it["id"] for it in api.items("incidents", q=q, limit=1)} == {ids[n] for n in names}


def test_the_policy_gives_the_first_assignee_and_people_have_the_last_word(api, ids):
    api.send("PUT", "policy", OWNERS)
    assert [it["id"] for it in api.incidents(assignee="Attention")] == [ids["flash_attn"]]
    api.send("PATCH", f"incidents/{ids['flash_attn']}", {"assignee": None})
    api.send("PATCH", f"incidents/{ids['matmul']}", {"assignee": "me"})
    api.send("PUT", "policy", {"rule": [{"owner": "everyone"}]})
    assert [it["id"] for it in api.incidents(assignee="none")] == [ids["flash_attn"]]
    assert [it["id"] for it in api.incidents(assignee="me")] == [ids["matmul"]]
    assert len(api.incidents(assignee="everyone")) == 2


def gate(api):
    return api.get("gate", base=sha(11), head=sha(12))["verdict"]


def test_a_timed_mute_outlasts_a_new_policy_and_then_ends(api, database, ids, bob):
    number, until = ids["flash_attn"], datetime.now(UTC) + timedelta(days=1)
    assert gate(api) == "fail"
    mute = {"reason": "Being rewritten.", "until": until.isoformat()}
    assert api.request("POST", f"incidents/{number}/mutes", json=mute, headers=bob).is_success
    api.send("PUT", "policy", OWNERS)
    assert number not in [it["id"] for it in api.incidents(needs_attention=True)]
    assert gate(api) == "pass"
    (event,) = (event for event in api.get(f"incidents/{number}")["history"] if event["mute"])
    assert (event["actor"], event["mute"][-16:]) == ("bob", "Being rewritten.")
    with database.write() as db:
        project = projects.find(db, PROJECT)
        past = {"until": datetime.now(UTC)}
        ended = [stored.model_copy(update=past) for stored in rules.of(project).mutes]
        projects.save_mutes(db, project.id, ended)
    assert number in [it["id"] for it in api.incidents(needs_attention=True)]
    assert (gate(api), api.items("mutes")) == ("fail", [])


def test_a_mute_needs_a_reason_and_yields_to_the_policy(api, ids):
    path = f"incidents/{ids['flash_attn']}/mutes"
    for wrong in ({"reason": " "}, {"until": "2020-01-01T00:00:00Z"}, {"cases": [999]}):
        assert api.request("POST", path, json={"reason": "Noisy."} | wrong).status_code == 422
    (mute,) = api.send("POST", path, {"reason": "Noisy."})["items"]
    api.send("PUT", "policy", {"rule": [{"mute": False}]})
    assert gate(api) == "fail"
    api.send("DELETE", f"mutes/{mute['id']}", None)
    api.analyse()
    assert "rule 1" in api.request("POST", path, json={"reason": "Noisy."}).json()["detail"]


@pytest.mark.slow
def test_an_export_keeps_assignees_and_mutes(api, database, ids):
    api.send("PATCH", f"incidents/{ids['matmul']}", {"assignee": "ada"})
    api.send("POST", f"incidents/{ids['softmax']}/mutes", {"reason": "Noisy."})

    def kept(project):
        incidents = api.incidents(project=project)
        triage = [
            (it["id"], it["assignee"], it["needs_attention"], it["history"]) for it in incidents
        ]
        return triage, api.items("mutes", project=project)

    before = kept(PROJECT)
    with database.read() as db:
        lines = list(lines_of(db, projects.find(db, PROJECT)))
    restore(database, lines, "copy", Settings())
    assert kept("copy") == before


def listen(api, **wanted):
    body = {"kind": "webhook", "url": f"http://127.0.0.1:9/{len(api.items('notifications'))}"}
    return api.send("POST", "notifications", body | {"filter": wanted})["id"]


def heard(database, destination):
    query = sa.select(deliveries.c.message).filter_by(address_id=destination)
    with database.read() as db:
        messages = db.scalars(query.order_by(deliveries.c.id))
        return [
            (message["type"].partition(".")[2], message["incident"]["id"]) for message in messages
        ]


def test_each_destination_hears_what_its_filter_lets_through(api, database):
    api.send("PUT", "policy", OWNERS)
    expected = {
        listen(api): {"flash_attn", "matmul", "softmax"},
        listen(api, owner=["attention"]): {"flash_attn"},
        listen(api, device=["b2*", "pi5"]): {"matmul"},
        listen(api, suite=["ops"], device=["h100"], smallest="30%"): {"flash_attn"},
        listen(api, suite=["llm"]): set(),
        listen(api, kind=["improvement"]): {"concat"},
    }
    ids = inboxes.fill(api)
    expected[listen(api, owner=["attention"])] = set()
    api.send("PUT", "policy", OWNERS)
    api.analyse()
    for destination, names in expected.items():
        assert sorted(heard(database, destination)) == sorted(("confirmed", ids[n]) for n in names)


def test_a_team_hears_of_an_incident_when_it_becomes_theirs_and_of_its_end(api, database, ids):
    team, number = listen(api, owner=["gemm"], smallest="10%"), ids["matmul"]
    api.analyse()
    for _ in range(2):
        api.send("PATCH", f"incidents/{number}", {"assignee": "gemm"})
    assert heard(database, team) == [("confirmed", number)]
    api.push(map(commit, range(44)), main=sha(43))
    recovering = history({"matmul": [*inboxes.CASES["matmul"], *steps((1.0, 8))]}, device="b200")
    store(api, *recovering[36:])
    api.analyse()
    assert heard(database, team) == [("confirmed", number), ("recovered", number)]


@pytest.mark.parametrize("wanted", [{"smallest": 10}, {"kind": ["slow"]}, {"owners": ["a"]}])
def test_a_wrong_filter_is_refused(api, wanted):
    body = {"kind": "slack", "url": "http://127.0.0.1:9/", "filter": wanted}
    assert api.request("POST", "notifications", json=body).status_code == 422


def test_the_command_sets_a_filter_and_lists_it(database_url):
    runner = CliRunner(env={"OPWATCH_DATABASE_URL": database_url})
    add = "notify add slack http://127.0.0.1:9/ --project ggml --owner a --owner b --smallest 10%"
    assert runner.invoke(app, add).exit_code == 0
    assert "owner=a,b smallest=10%" in runner.invoke(app, "notify list").output
