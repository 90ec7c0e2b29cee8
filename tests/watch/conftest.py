from contextlib import closing

import pytest

from support.homes import move_home
from support.lab import Lab, Repo, ThreadServer


@pytest.fixture(autouse=True)
def own_host(tmp_path, monkeypatch):
    """Each test is a host of its own, so that it never waits for a real agent's measurement."""
    move_home(monkeypatch, tmp_path / "agent")
    monkeypatch.setenv("OPWATCH_HOST_LOCK", str(tmp_path / "host.lock"))


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "kernels")


@pytest.fixture
def lab(tmp_path, repo, database, token):
    server = ThreadServer(database, token)
    with closing(server.api.http), closing(Lab(tmp_path, repo, server)) as made:
        yield made
    server.stop()
