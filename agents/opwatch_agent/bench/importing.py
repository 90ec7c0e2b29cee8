"""Imports a file of benchmarks so that it, and the code under test, come from the checkout."""

from __future__ import annotations

import importlib.util
import os
import site
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path

from opwatch_agent.bench.cases import Case, DeclarationError, expand, suite_of
from opwatch_agent.bench.declarations import DECLARED
from opwatch_agent.bench.request import Request

_LIBRARIES = ("torch", "triton", "cupy", "jax", "numpy")


def load_cases(request: Request) -> list[Case]:
    file, root = Path(request.file), Path(request.root)
    # A cached file is matched by its size and the second of its last change, in which two commits
    # can agree. Nor should a measurement leave files in the checkout.
    sys.dont_write_bytecode = True
    # A file in a package keeps its relative imports.
    top = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
    name = ".".join(file.with_suffix("").relative_to(top).parts)
    inherited = [_in_the_copy(entry, request) for entry in sys.path]
    sys.path[:] = dict.fromkeys([str(file.parent), str(root), str(top), *inherited])
    sys.argv[:] = [str(file)]
    loader = SourceFileLoader(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec
    sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(sys.modules[name])
    return expand(suite_of(file), [d for d in DECLARED if d.file == str(file)])


def check_origins(request: Request) -> list[str]:
    """Warns of code under test that came from elsewhere, since no commit would change its time.

    Raises DeclarationError if it came from the checkout that `root` is a copy of.
    """
    root, warnings = Path(request.root), []
    # The folders, such as src, that hold the checkout's packages.
    packages = {
        marker.parent.name: marker.parent
        for marker in root.glob("*/*/__init__.py")
        if not (marker.parent.parent / "__init__.py").exists()
    }
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or name.startswith(("opwatch_agent", "__")):
            continue
        if Path(file).is_absolute() and _in_the_copy(file, request) != file:
            raise DeclarationError(
                f"{name} was imported from {file}, and not from the commit that is measured. "
                "Uninstall its editable install, or have the build install it."
            )
        if name in packages and not Path(file).is_relative_to(root):
            warnings.append(
                f"{name} was imported from {Path(file).parent}, and not from the checkout's "
                f"{packages[name].relative_to(root)}. Unless the build installs it there, "
                "no commit can change what is measured."
            )
    return warnings


def environment() -> dict[str, str]:
    """The versions of the interpreter, and of the libraries that the file imported."""
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    known = {name: str(version) for name, version in versions.items() if version}
    return {"interpreter": sys.version.split()[0], **known}


def _in_the_copy(path: str, request: Request) -> str:
    """A path in the original checkout, as an editable install gives, moved to the copy."""
    if not request.original or not path.startswith(request.original):
        return path
    # An environment or the agent's home may lie inside the checkout, and is no part of its code.
    apart = [request.root, sys.prefix, sys.base_prefix, site.getusersitepackages()]
    inner = [folder for folder in apart if folder.startswith(request.original + os.sep)]
    if not Path(path).is_relative_to(request.original) or any(
        map(Path(path).is_relative_to, inner)
    ):
        return path
    return str(request.root / Path(path).relative_to(request.original))
