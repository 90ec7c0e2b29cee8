"""Today's watch against the server of release 0.1, taken from git."""

import subprocess
from contextlib import closing
from types import SimpleNamespace

import httpx
import pytest

from support import needs
from support.api import Api
from support.lab import Lab, Repo
from support.processes import ServerProcess, run

RELEASE = "ce6bbcf"

pytestmark = pytest.mark.slow


@pytest.fixture
def lab(tmp_path):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=needs.ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs the commit {RELEASE}: use a clone that has the whole history")
    (release := tmp_path / "release").mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=release, check=True)
    old_code = {"PYTHONPATH": f"{release}/app:{release}/agents"}
    server = ServerProcess(f"sqlite:///{tmp_path}/opwatch.db", tmp_path / "log", env=old_code)
    token = run("opwatch", "token", "create", "lab", env=server.env).stdout.strip()
    agent_env = {
        "OPWATCH_URL": server.url,
        "OPWATCH_TOKEN": token,
        "OPWATCH_AGENT_HOME": str(tmp_path / "agent"),
        "OPWATCH_HOST_LOCK": str(tmp_path / "host.lock"),
    }
    with httpx.Client(base_url=server.url, headers={"Authorization": f"Bearer {token}"}) as http:
        access = SimpleNamespace(api=Api(http, server.wait_for_analysis), agent_env=agent_env)
        with closing(Lab(tmp_path, Repo(tmp_path / "repo"), access)) as made:
            yield made
    server.stop()


def test_a_watch_measures_and_serves_a_request_without_a_warning(lab):
    lab.commit()
    lab.api.send("POST", "requests", {"commit": lab.commit()})
    lab.commit()

    assert "warning" not in lab.watch()

    assert lab.api.get("requests/1")["state"] == "done"
    assert [point["commit"] for point in lab.api.points()] == lab.repo.shas
    [agent] = lab.api.items("agents")
    assert "backlog" not in agent
