"""The answers across devices and releases, through the client and `opwatch-agent report`."""

import json
import os
import subprocess

import pytest

from opwatch_agent import Client
from support.api import PROJECT, make_run, result, sha
from support.processes import BIN


@pytest.mark.only_on("sqlite")
def test_the_client_and_the_command_give_what_the_routes_do(server, tmp_path):
    for number, slowdown in enumerate((1, 2)):
        cases = [result("gemm", slowdown * n, params={"n": n}) for n in (1, 2)]
        server.api.upload(make_run(number, *cases))
    server.api.send("POST", "commits", {"tags": {"v1": sha(0), "v2": sha(1)}})
    server.api.analyse()

    with Client(server.url) as client:
        assert [item.score for item in client.scores(PROJECT)] == pytest.approx([100, 50])
        assert [cell.value for cell in client.matrix(PROJECT, "v1")] == [0.001, 0.002]
        lines = client.curves(PROJECT, "gemm", "n", commit=["v1", "v2"])
        assert [line.points[-1].value for line in lines] == [0.002, 0.004]
        assert [item.points for item in client.noise(PROJECT)] == [2, 2]
        notes = client.release_notes(PROJECT, "v1", "v2")

    def report(*arguments):
        command = [BIN / "opwatch-agent", "report", "--project", PROJECT, *arguments]
        env = os.environ | server.agent_env
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    assert "2.0× slower" in notes
    assert report("v1", "v2").stdout == notes
    (device,) = json.loads(report("v1", "v2", "--format", "json").stdout)["devices"]
    assert device["slowdown"] == pytest.approx(2)
    refused = report("v0", "v2")
    assert (refused.returncode, "no commit, branch or tag 'v0'" in refused.stderr) == (2, True)
