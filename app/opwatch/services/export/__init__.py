"""A whole project as JSON Lines, and back."""

from opwatch.services.export.reading import is_export, restore, runs_in
from opwatch.services.export.writing import lines_of

__all__ = ["is_export", "lines_of", "restore", "runs_in"]
