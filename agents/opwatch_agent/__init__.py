"""The lab side of opwatch: measures kernels and talks to the server."""

__version__ = "0.1.0"
