import os
import sys
from types import SimpleNamespace

import pytest

from opwatch_agent import checkout
from opwatch_agent.cli import main
from opwatch_agent.client.spool import Spool
from support import stand_in as stand_ins
from support.lab import Repo


@pytest.fixture(autouse=True)
def _outside_any_checkout_or_ci(monkeypatch, tmp_path):
    for name in ["OPWATCH_URL", "OPWATCH_TOKEN", *sum(checkout._CI_SYSTEMS, ())]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OPWATCH_AGENT_HOME", str(tmp_path / "agent"))
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def spool():
    return Spool()


@pytest.fixture
def stand_in(monkeypatch):
    with stand_ins.serving() as server:
        monkeypatch.setenv("OPWATCH_URL", server.url)
        monkeypatch.setenv("OPWATCH_TOKEN", "s3cret-token")
        yield server


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """A repository named "kernels", which is the current folder."""
    made = Repo(tmp_path / "kernels")
    monkeypatch.chdir(made.folder)
    return made


@pytest.fixture
def agent(monkeypatch, capsys):
    """Run `opwatch-agent` in this process."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["opwatch-agent", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=ended.value.code, out=out, err=err)

    return run
