import pytest

from support.lab import Repo


@pytest.fixture(autouse=True)
def own_host(tmp_path, monkeypatch):
    """Each test is a host of its own, so that it never waits for a real agent's measurement."""
    monkeypatch.setenv("OPWATCH_AGENT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("OPWATCH_HOST_LOCK", str(tmp_path / "host.lock"))


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "kernels")
