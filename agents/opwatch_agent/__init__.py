"""The lab side of opwatch: measures kernels and talks to the server."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opwatch_agent.client import Client

__all__ = ["Client"]
__version__ = "0.2.0"


def __getattr__(name: str) -> "type[Client]":
    # Loaded on first use, so that `--help` does not wait for httpx and pydantic.
    if name == "Client":
        from opwatch_agent.client import Client

        return Client
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
