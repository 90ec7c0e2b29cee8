"""A whole project as JSON Lines, and back."""

from opwatch.services.export.reading import runs_in
from opwatch.services.export.restoring import restore
from opwatch.services.export.writing import lines_of

__all__ = ["lines_of", "restore", "runs_in"]
