"""Reading and refreshing the record. `make surface` runs this module."""

import json
import sys

from support import needs
from support.surface.breaks import breaks
from support.surface.product import describe

RECORD = needs.ROOT / "tests/releases/surface.json"


def read():
    return json.loads(RECORD.read_text())


def refresh():
    """Record additions. A removal is refused, so that a refresh can never hide one."""
    current = describe()
    if problems := breaks(read(), current):
        sys.exit("\n".join(["The record is unchanged, because this would break users:", *problems]))
    lines = [f"{json.dumps(name)}: {json.dumps(current[name])}" for name in sorted(current)]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    refresh()
