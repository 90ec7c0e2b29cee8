import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.homes import move_home

PLUGIN = Path(__file__).with_name("plugin")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A new home for each test, but for the compiled kernels, and a folder that is no checkout."""
    home = move_home(monkeypatch, tmp_path / "home")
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
