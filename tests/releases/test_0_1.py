"""What release 0.1 stored, which every later release must open. Its spool is in tests/client."""

import gzip
from pathlib import Path

import pytest

from support.api import make_run, result, sha
from support.commands import opwatch

FILES = Path(__file__).with_name("0.1")
# It opens the simulated project in that folder, and nothing else.
TOKEN = (FILES / "token.txt").read_text().strip()


@pytest.fixture(params=["database", "backup postgresql", "export sqlite"])
def old(request, new_database_url, open_api, tmp_path):
    file = tmp_path / "opwatch.db"
    file.write_bytes(gzip.decompress((FILES / "opwatch.db.gz").read_bytes()))
    match request.param.split():
        case ["database"]:
            return open_api(f"sqlite:///{file}", TOKEN)
        case ["backup", kind]:
            opwatch(url := new_database_url(kind), "db", "restore", file)
            return open_api(url, TOKEN)
        case ["export", kind]:
            opwatch(url := new_database_url(kind), "import", FILES / "export.jsonl.gz")
            return open_api(url)


def test_it_gives_its_answers_and_takes_more_runs(old):
    project = old.get("")
    assert project["head"] == sha(15)
    assert project["settings"]["muted"] == ["concat@h100"]
    devices = {listed["name"]: listed["retired"] for listed in old.items("devices")}
    assert devices == {"h100": False, "pi5": False, "k80": True}

    points = old.points("µ gemm", device="pi")
    assert [(point["commit"], point["runs"]) for point in points] == [
        (sha(number), 1) for number in range(0, 16, 3)
    ]
    (measured,) = old.http.get("/api/v1/runs/r15").json()["results"]
    assert measured["samples"] == pytest.approx([5e-3] * 5, rel=0.05)
    assert points[-1]["value"] == sorted(measured["samples"])[2]
    assert len(old.points("gelu_erf")) == 13
    (slower,) = (row for row in old.get("gate", head="pull/1")["rows"] if row["accepted"])
    assert (slower["series"]["name"], slower["verdict"]) == ("add_bias", "regression")

    assert old.request("POST", "reanalyse").is_success
    listed = [(it["id"], it["first_bad"], it["state"], it["note"]) for it in old.incidents()]
    assert listed == [(1, sha(10), "acknowledged", "Seen."), (2, sha(13), "open", None)]

    old.upload(make_run(16, result("gelu", 3.0), device="old-h100", environment={"driver": 580}))
    *earlier, newest = old.points("gelu_erf")
    assert (newest["commit"], newest["epoch"]) == (sha(16), earlier[0]["epoch"])


def test_its_history_continues_when_runs_begin_to_name_their_model(old):
    for at, model in enumerate(["H100", "H100", "H200"], start=16):
        run = make_run(at, result("gelu", 3.0), environment={"driver": 580})
        old.upload(run | {"device": {"name": "h100", "model": model}})
    *same, other = [point["epoch"] for point in old.points("gelu_erf")]
    assert len(set(same)) == 1
    assert other not in same
