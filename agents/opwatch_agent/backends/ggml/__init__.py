"""The `ggml` backend: the user's own build of ggml, driven through its public C API."""

from opwatch_agent.backends.ggml.backend import GgmlBackend

__all__ = ["GgmlBackend"]
