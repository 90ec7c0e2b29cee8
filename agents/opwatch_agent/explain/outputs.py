"""Finding what a build made in a checkout, where nothing names its artifacts."""

import os
from pathlib import Path

from opwatch_agent import git
from opwatch_agent.explain import readers
from opwatch_agent.explain.artifacts import Files

# CMake's probes of the compiler, and the packages of a Python environment, are not the project's.
_FOREIGN = {"CMakeFiles", "site-packages", "node_modules", "meson-private"}


def built_files(tree: Path) -> Files:
    """The files of machine code that git does not track. Objects count if nothing is linked."""
    listing = git.output(tree, "ls-files", "--others", "-z").split(b"\0")
    paths = {name: tree / name for name in map(os.fsdecode, listing) if name}
    code = {
        name: path
        for name, path in paths.items()
        if _FOREIGN.isdisjoint(Path(name).parts)
        and path.is_file()
        and path.resolve().is_relative_to(tree.resolve())
        and readers.is_code(path)
    }
    return {name: path for name, path in code.items() if not name.endswith(".o")} or code
