import os
import subprocess
import sys
from pathlib import Path

import pytest

PLUGIN = Path(__file__).with_name("plugin")


@pytest.fixture(scope="session")
def _compiled_kernels(tmp_path_factory):
    return tmp_path_factory.mktemp("kernels")


@pytest.fixture(autouse=True)
def home(tmp_path, _compiled_kernels, monkeypatch):
    """A new home for each test, but for the compiled kernels, and a folder that is no checkout."""
    home = tmp_path / "home"
    home.mkdir()
    (home / "kernels").symlink_to(_compiled_kernels)
    monkeypatch.setenv("OPWATCH_AGENT_HOME", str(home))
    monkeypatch.setenv("OPWATCH_HOST_LOCK", str(tmp_path / "host.lock"))
    monkeypatch.chdir(tmp_path)
    return home


@pytest.fixture
def plugin(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PLUGIN))
    monkeypatch.syspath_prepend(PLUGIN)


@pytest.fixture
def agent():
    """Runs the real command."""

    def run(*words, **env):
        command = [sys.executable, "-m", "opwatch_agent", *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | env)
        assert "Traceback" not in done.stderr
        return done

    return run
