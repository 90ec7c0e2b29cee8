import subprocess
import sys

import pytest

from opwatch_agent import __version__


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "opwatch_agent", "--help"]
    ended = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"httpx", "numpy", "psutil", "pydantic", "rich"}
    assert "gate" in ended.stdout


def test_the_version_is_printed(agent):
    assert agent("--version").out == f"opwatch-agent {__version__}\n"


@pytest.mark.parametrize("url", ["", "lab3:8000", "ftp://lab3", "http://", "http://[", "s3cret"])
def test_a_bad_address_is_an_error_that_names_the_setting(agent, monkeypatch, url):
    monkeypatch.setenv("OPWATCH_URL", url)
    ended = agent("gate", "r1", "--project", "p")
    assert (ended.code, ended.out) == (2, "")
    assert ended.err.startswith("error: ")
    assert "OPWATCH_URL" in ended.err
    assert "s3cret" not in ended.err


def test_a_bug_is_not_taken_for_a_failed_gate(agent, monkeypatch):
    monkeypatch.setattr("opwatch_agent.checkout.here", lambda: 1 / 0)
    ended = agent("gate")
    assert ended.code == 2
    assert "ZeroDivisionError" in ended.err


@pytest.mark.parametrize("command", ["gate", "run"])
def test_an_empty_repository_is_not_taken_for_no_checkout(agent, repo, stand_in, command):
    ended = agent(command)
    assert (ended.code, "kernels has no commit yet" in ended.err) == (2, True)
