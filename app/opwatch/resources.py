"""Where `migrations/` and `static/` are: in the package in a wheel, at the top of a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_TOP = _PACKAGE if (_PACKAGE / "migrations").is_dir() else _PACKAGE.parents[1]

MIGRATIONS = _TOP / "migrations"
STATIC = _TOP / "static"
