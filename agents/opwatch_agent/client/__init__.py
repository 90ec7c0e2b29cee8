"""Talking to the server: the typed client, and the spool that outlasts its absence."""

from opwatch_agent.client.api import Client
from opwatch_agent.client.delivery import Delivery, deliver, flush
from opwatch_agent.client.http import RefusedError, ServerError, ServerTooOldError, UnavailableError

__all__ = [
    "Client",
    "Delivery",
    "RefusedError",
    "ServerError",
    "ServerTooOldError",
    "UnavailableError",
    "deliver",
    "flush",
]
