import pytest


@pytest.fixture(autouse=True)
def _own_host_lock(tmp_path, monkeypatch):
    """`opwatch-agent run` would otherwise wait for any other measurement on this host."""
    monkeypatch.setenv("OPWATCH_HOST_LOCK", str(tmp_path / "host.lock"))
