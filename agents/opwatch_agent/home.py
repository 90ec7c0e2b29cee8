"""Where the agent keeps its spool, checkouts, compiled kernels and device names."""

import os
from pathlib import Path

import platformdirs

from opwatch_agent.errors import AgentError


def agent_home() -> Path:
    home = _location()
    home.mkdir(parents=True, exist_ok=True)
    return home


def explained(error: OSError) -> AgentError:
    """The system's refusal as a message, with the way out if it is about the agent's home."""
    if not isinstance(error.filename, str | Path):
        return AgentError(str(error))
    path, home = Path(error.filename).absolute(), _location()
    at_home = path.is_relative_to(home) or home.is_relative_to(path)
    hint = "Set OPWATCH_AGENT_HOME to a folder that this user can write to, and that has room."
    return AgentError(f"cannot use {error.filename}: {error.strerror}", hint if at_home else "")


def _location() -> Path:
    chosen = os.environ.get("OPWATCH_AGENT_HOME")
    home = Path(chosen).expanduser() if chosen else platformdirs.user_data_path("opwatch-agent")
    return home.absolute()
