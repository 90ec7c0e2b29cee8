"""Other tools' result files as runs: `read` a file or `read_folder`, then `Reading.complete`."""

from opwatch.importers.formats import FORMATS
from opwatch.importers.options import Options
from opwatch.importers.reading import LARGEST_FILE, Reading, is_export, read, read_folder
from opwatch.importers.rows import Draft

__all__ = [
    "FORMATS",
    "LARGEST_FILE",
    "Draft",
    "Options",
    "Reading",
    "is_export",
    "read",
    "read_folder",
]
