"""`opwatch demo`, as someone who has just cloned the project meets it."""

import os
import subprocess

import httpx
import pytest

from opwatch.demo import lab
from support import cpu_targets
from support.api import Api
from support.processes import BIN


@pytest.mark.slow
def test_the_demo_shows_this_machine_and_finds_what_happened_in_the_simulated_lab(tmp_path):
    demo = subprocess.Popen(
        [BIN / "opwatch", "demo", "--port", "0"],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        text=True,
    )
    with demo, httpx.Client(timeout=60) as http:
        try:
            page = demo.stdout.readline().split()[-1]
            http.base_url = page.removesuffix("/p/this-machine")
            api = Api(http, analyse=None)
            (run,) = api.items("runs", project="this-machine")
            results = http.get(f"/api/v1/runs/{run['id']}").json()["results"]
            incidents = api.items("incidents", project=lab.PROJECT)
            overviews = [http.get(f"/p/{name}").text for name in ("this-machine", lab.PROJECT)]
        finally:
            demo.terminate()

    assert len(results) == 8
    cpu_targets.check_verified(results)
    assert all(result["name"] in overviews[0] for result in results)
    assert ["simulated" in html.lower() for html in overviews] == [False, True]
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
    assert list(tmp_path.glob("opwatch-demo-*")) == []
