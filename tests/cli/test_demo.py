"""`opwatch demo`, as someone who has just cloned the project meets it."""

import os
import subprocess
from contextlib import contextmanager

import httpx
import pytest

from opwatch.cli import demo as command
from opwatch.cli.serve import address_of
from opwatch.demo import lab, repository
from support.api import Api
from support.processes import BIN


@contextmanager
def running_demo(tmp_path):
    """The first address that it prints, and a client of its server. It must leave no files."""
    demo = subprocess.Popen(
        [BIN / "opwatch", "demo", "--port", "0"],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        text=True,
    )
    with demo:
        try:
            page = demo.stdout.readline().split()[-1]
            with httpx.Client(base_url=page.partition("/p/")[0], timeout=60) as http:
                yield page, http
        finally:
            demo.terminate()
    assert list(tmp_path.glob("opwatch-demo-*")) == []


@pytest.mark.slow
def test_the_demo_explains_a_real_regression_and_finds_what_happened_in_the_simulated_lab(tmp_path):
    with running_demo(tmp_path) as (page, http):
        api = Api(http, analyse=None)
        (real,) = api.items("incidents", project=repository.PROJECT)
        runs = api.items("runs", project=repository.PROJECT)
        results = [
            r for run in runs for r in http.get(f"/api/v1/runs/{run['id']}").json()["results"]
        ]
        incidents = api.items("incidents", project=lab.PROJECT)
        shown = http.get(page).text
        overviews = [http.get(f"/p/{name}").text for name in (repository.PROJECT, lab.PROJECT)]

    assert page.endswith(f"/p/{repository.PROJECT}/incidents/{real['id']}")
    assert (real["kind"], real["cause"], real["confirmed"]) == ("regression", "commit", True)
    assert real["clue"].startswith("gelu now calls erff in a loop")
    assert real["clue"] in shown
    assert {run["commit"] for run in runs} == {real["last_good"], real["first_bad"]}
    assert {(result["status"], result["verified"]) for result in results} == {("ok", True)}
    assert ["simulated" in html.lower() for html in (shown, *overviews)] == [False, False, True]
    shas = [commit.sha for commit in lab.graph().commits]
    (drift,) = (incident for incident in incidents if incident["gradual"])
    ends = [shas.index(drift[end]) for end in ("last_good", "first_bad")]
    assert ends == pytest.approx([lab.DRIFT.start, lab.DRIFT.stop], abs=10)
    assert drift["changes"][0]["ratio"] == pytest.approx(lab.DRIFT_TOTAL, abs=0.02)
    steps = [incident for incident in incidents if incident is not drift]
    assert sorted(
        (shas.index(i["first_bad"]), i["kind"], i["cause"], i["state"]) for i in steps
    ) == [
        (lab.SLOW_CONCAT, "regression", "commit", "recovered"),
        (lab.FASTER_ATTENTION, "improvement", "commit", "open"),
        (lab.SLOW_WIDE_ROWS, "regression", "commit", "open"),
        (lab.NEW_DRIVER, "regression", "environment", "open"),
        (lab.SLOW_LAUNCH, "regression", "commit", "open"),
        (lab.WRONG_DOT, "wrong_result", "commit", "open"),
        (lab.OUT_OF_MEMORY, "failure", "commit", "open"),
    ]


def test_without_a_compiler_the_demo_says_so_and_serves_the_simulated_lab(monkeypatch, capsys):
    served = []
    monkeypatch.setenv("CC", "no-such-cc -m64")
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(command, "fill_with_lab", lambda *_: None)
    monkeypatch.setattr(command, "run_server", lambda _, socket, **__: served.append(socket))
    command.demo(port=0)
    with served[0] as listener:
        page = f"{address_of(listener)}/p/{lab.PROJECT}"
    printed = capsys.readouterr()
    assert printed.out == f"A simulated lab of six devices: {page}\n"
    assert "the C compiler 'no-such-cc' was not found" in printed.err
