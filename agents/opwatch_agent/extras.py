"""The optional dependencies, and the command that adds them to this installation."""

from importlib import metadata

# The backends that have an extra of their own name.
EXTRAS = ("cuda", "opencl", "torch")


def install_command(extra: str) -> str:
    """Names the installed distribution, since pip would seek any other in a package index."""
    with_server = any(metadata.distributions(name="opwatch"))
    return f"pip install '{'opwatch' if with_server else 'opwatch-agent'}[{extra}]'"
