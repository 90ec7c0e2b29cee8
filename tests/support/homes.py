"""Giving a test an agent's home of its own, without compiling the same kernels again."""

from opwatch_agent.home import agent_home


def move_home(monkeypatch, home):
    kernels = agent_home() / "kernels"
    home.mkdir()
    (home / "kernels").symlink_to(kernels)
    monkeypatch.setenv("OPWATCH_AGENT_HOME", str(home))
    return home
