"""The agent on a stand-in for Windows: no fcntl, no resource, and no opening of folders."""

import json

import pytest

from support.processes import run

LIKE_WINDOWS = """
import os, signal, sys
import filelock, psutil, subprocess  # These have code of their own for the real Windows.
sys.modules.update(fcntl=None, resource=None)
del os.killpg, signal.SIGKILL
posix_open = os.open

def open_file(path, *arguments, **options):
    if os.path.isdir(path) and "tempfile" not in sys._getframe(1).f_code.co_filename:
        raise PermissionError(13, "Permission denied", path)
    return posix_open(path, *arguments, **options)

os.open = open_file
"""


@pytest.fixture
def windows(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(LIKE_WINDOWS)
    return {"PYTHONPATH": str(tmp_path)}


@pytest.mark.slow
@pytest.mark.only_on("sqlite")
def test_uploading_and_the_gate_work(windows, server, repo, tmp_path):
    env = windows | server.agent_env
    for branch, milliseconds in [("main", 1.0), ("feature", 2.0)]:
        repo.git("checkout", "-qB", branch)
        repo.commit({"kernel.c": branch})
        samples = [milliseconds * (1 + n / 1000) for n in range(10)]
        times = {"command": "add", "mean": milliseconds, "times": samples}
        (tmp_path / "out.json").write_text(json.dumps({"results": [times]}))
        uploaded = run("opwatch-agent", "upload", tmp_path / "out.json", env=env)
        assert "not kept" not in uploaded.stderr
    gate = run("opwatch-agent", "gate", env=env, check=False)
    assert (gate.returncode, "add" in gate.stdout) == (1, True), gate.stderr


def test_measuring_says_that_it_does_not(windows):
    done = run("opwatch-agent", "run", "ops", "--quick", env=windows, check=False)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert "not on Windows" in done.stderr
