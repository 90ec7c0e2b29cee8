"""Where the agent keeps its spool, checkouts, compiled kernels and device names."""

import os
from pathlib import Path

import platformdirs


def agent_home() -> Path:
    chosen = os.environ.get("OPWATCH_AGENT_HOME")
    home = Path(chosen).expanduser() if chosen else platformdirs.user_data_path("opwatch-agent")
    home.mkdir(parents=True, exist_ok=True)
    return home.absolute()
