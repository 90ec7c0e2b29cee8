"""Dismissals and sent messages of release 0.1 come through the upgrade."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from support.api import make_run, result, sha
from support.surfaces import needing_attention, outbox, store

FILES = Path(__file__).parent / "0.1/lab"


@pytest.fixture
def upgraded(open_api, tmp_path):
    """Opens the stored database, after running SQL that does what 0.1 would have done to it."""

    def open_after(script):
        file = tmp_path / "opwatch.db"
        file.write_bytes(gzip.decompress((FILES / "opwatch.db.gz").read_bytes()))
        with closing(sqlite3.connect(file)) as db:
            db.executescript(script)
        answers = json.loads(gzip.decompress((FILES / "sqlite-answers.json.gz").read_bytes()))
        return open_api(f"sqlite:///{file}", answers["tokens"]["admin"])

    return open_after


def test_an_incident_needs_attention_before_and_after_the_worker_has_run(upgraded):
    api = upgraded("")
    sent = outbox(api)
    assert [incident["id"] for incident in api.items("incidents", needs_attention=True)] == [1]
    assert [incident["id"] for incident in needing_attention(api)] == [1]
    assert outbox(api) == sent != []


def test_nobody_is_told_of_what_is_newly_found_in_old_runs(upgraded):
    api = upgraded(
        "DELETE FROM changes; DELETE FROM notices; DELETE FROM jobs; DELETE FROM incidents"
    )
    sent = outbox(api)
    assert len(needing_attention(api)) == 1
    assert outbox(api) == sent


def test_nobody_is_told_of_an_old_incident_that_is_no_longer_found(upgraded):
    api = upgraded("UPDATE results SET value = 1")
    sent = outbox(api)
    assert [incident["standing"] for incident in api.incidents()] == ["vanished"]
    assert outbox(api) == sent != []


def test_a_dismissal_holds_but_not_for_what_arrives_before_the_first_analysis(upgraded):
    api = upgraded("UPDATE incidents SET state = 'expected', triaged_state = 'expected'")
    sent = outbox(api)
    late = {at: result("matmul", 1.0 if at < 83 else 2.5) for at in range(50, 100, 5)}
    store(api, *(make_run(at, measured, device="pi5") for at, measured in late.items()))
    (opened,) = needing_attention(api)
    assert (opened["devices"], opened["first_bad"]) == (["pi5"], sha(85))
    assert api.get("incidents/1")["state"] == "expected"
    assert outbox(api) == [*sent, ("confirmed", opened["id"])]
