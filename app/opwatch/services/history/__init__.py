"""Commits, their order on each branch, and the points of series along it."""

from opwatch.services.history.branches import History, find_commit, get_commit, of

__all__ = ["History", "find_commit", "get_commit", "of"]
