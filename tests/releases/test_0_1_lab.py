"""Every run, note, token and job that release 0.1 stored for a lab is there after all migrations.

The samples hold messages that await a webhook, so no test here starts the worker that sends them.
"""

import gzip
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from opwatch_agent import Client
from opwatch_agent.client import flush
from opwatch_agent.client.spool import Spool
from support import needs
from support.api import PROJECT, make_run, sha
from support.commands import opwatch
from support.homes import move_home

FILES = Path(__file__).parent / "0.1/lab"
TRIAGE = ("id", "kind", "state", "last_good", "first_bad", "note", "link", "history", "opened_at")


def unpacked(name):
    return gzip.decompress((FILES / f"{name}.gz").read_bytes())


@pytest.fixture
def lab(request, database_kind, open_api, tmp_path):
    """Today's server on the stored database, and the `answers` that 0.1 gave on it."""
    if database_kind == "sqlite":
        (tmp_path / "opwatch.db").write_bytes(unpacked("opwatch.db"))
        url = f"sqlite:///{tmp_path}/opwatch.db"
    else:
        url = request.getfixturevalue("postgres").load(unpacked("postgresql.sql"))
    answers = json.loads(unpacked(f"{database_kind}-answers.json"))
    return SimpleNamespace(api=open_api(url, answers["tokens"]["admin"]), answers=answers)


def like(old, new):
    """The new answer without the fields that the old one does not have."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: like(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(like, old, new))
    return new


def without(rows, *keys):
    return [{key: value for key, value in row.items() if key not in keys} for row in rows]


def check_runs_and_notes(api, answers):
    runs = [api.http.get(f"/api/v1/runs/{run['id']}").json() for run in api.items("runs")]
    assert len(runs) == 45
    assert like(answers["runs"], runs) == answers["runs"]

    assert api.request("POST", "reanalyse").is_success
    triage = [{key: incident[key] for key in TRIAGE} for incident in answers["incidents"]]
    assert triage[0]["note"] == "A fix is\non its way."
    assert like(triage, api.incidents()) == triage
    accepted = [row for row in api.get("gate", head="pull/1")["rows"] if row["accepted"]]
    assert [row["series"]["name"] for row in accepted] == ["add_bias"]


def test_a_database_has_every_run_and_note(lab):
    check_runs_and_notes(lab.api, lab.answers)


def test_an_export_has_every_run_and_note(database_url, open_api):
    opwatch(database_url, "import", FILES / "export.jsonl.gz")
    check_runs_and_notes(open_api(database_url), json.loads(unpacked("sqlite-answers.json")))


def test_a_database_has_every_job_agent_and_destination(lab):
    stored = {
        "jobs": without(lab.answers["jobs"], "wait"),
        "agents": without(lab.answers["agents"], "present"),
        "notifications": lab.answers["notifications"],
    }
    # Job 5 was running, and its lease has lapsed since.
    stored["jobs"][1:2] = without(stored["jobs"][1:2], "state", "host", "message")
    # Job 2 is a bisection that has ended, and so shows its culprit instead of its last step.
    stored["jobs"][4]["commits"] = [sha(83)]
    assert like(stored, {name: lab.api.items(name) for name in stored}) == stored
    assert lab.api.get("incidents/1/bisection")["outcome"] == "culprit"

    offer = {"host": "new", "branch": "main", "offers": [{"device": "h100", "bench": "ops"}]}
    lab.api.send("PUT", "agents/two", offer)
    assert lab.api.send("POST", "leases", {"agent": "two"})["job"]["id"] in (5, 6)
    assert lab.api.send("POST", "requests", {"commit": sha(104)})["jobs"][0]["id"] == 7


def test_every_token_has_the_rights_that_it_had(lab):
    def statuses(token):
        http, headers = lab.api.http, {"Authorization": f"Bearer {token}"}
        responses = [
            http.get(f"/api/v1/projects/{PROJECT}", headers=headers),
            http.post("/api/v1/runs", json=make_run(0), headers=headers),
            http.post("/api/v1/runs", json=make_run(0, project="other"), headers=headers),
            http.post(f"/api/v1/projects/{PROJECT}/reanalyse", headers=headers),
        ]
        return ["ok" if response.is_success else response.status_code for response in responses]

    assert {name: statuses(token) for name, token in lab.answers["tokens"].items()} == {
        "read": ["ok", 403, 403, 403],
        "write": ["ok", "ok", 403, 403],
        "ci": ["ok", "ok", "ok", 403],
        "admin": ["ok", "ok", "ok", "ok"],
        "revoked": [401, 401, 401, 401],
    }


@pytest.mark.only_on("sqlite")
def test_a_spool_is_delivered_whole(api, monkeypatch, tmp_path):
    move_home(monkeypatch, tmp_path / "agent")
    shutil.copytree(needs.ROOT / "tests/client/spool-0.1", Spool().queue)
    client = Client(str(api.http.base_url))
    monkeypatch.setattr(client, "_http", api.http)

    assert (flush(client).sent, Spool().names()) == (2, [])
    assert client.run("spooled-by-0.1").results[0].samples == pytest.approx([0.41e-3, 0.42e-3])
    assert [point["value"] for point in api.points("gelu_erf", device="b200")] == [0.5e-3]
