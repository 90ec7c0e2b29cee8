"""The contract between agent and server: the run document, and the answers built from runs."""

from opwatch_agent.wire.run import (
    Better,
    Build,
    Commit,
    CommitGraph,
    Device,
    Result,
    Run,
    Scalar,
    Status,
)

__all__ = [
    "Better",
    "Build",
    "Commit",
    "CommitGraph",
    "Device",
    "Result",
    "Run",
    "Scalar",
    "Status",
]
