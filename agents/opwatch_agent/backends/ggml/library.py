"""Finds a build of ggml and loads it, with no part of any other build."""

import contextlib
import ctypes
import os
import re
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from opwatch_agent.backends.ggml import api
from opwatch_agent.errors import AgentError

# Where an installation, llama.cpp's build folder and ggml's own keep the libraries.
_FOLDERS = (".", "lib", "lib64", "bin", "src")
_COMPILERS = {"clang": rb"clang version ([\d.]+)", "gcc": rb"GCC: \([^\0]*\) ([\d.]+)"}
_HINT = (
    "Build ggml or llama.cpp with -DBUILD_SHARED_LIBS=ON, "
    "and pass the folder that holds libggml as --lib (`lib` in a watch file)."
)


@dataclass(frozen=True)
class Library:
    c: ctypes.CDLL
    files: tuple[Path, ...]

    def function(self, name: str) -> Any:
        """A function of one of the build's parts, or of a library that a part is linked with."""
        parts = (ctypes.CDLL(str(file)) for file in self.files)
        return next((getattr(part, name) for part in parts if hasattr(part, name)), None)

    def compiler(self) -> str | None:
        """As an ELF file records it. The C library's start-up code adds GCC's name to clang's."""
        content = self.files[-1].read_bytes()
        for name, pattern in _COMPILERS.items():
            if versions := re.findall(pattern, content):
                return f"{name} {versions[-1].decode()}"
        return None


def load(lib: Path | None) -> Library:
    if lib is None:
        raise AgentError("the ggml backend measures a build of yours, and none was named", _HINT)
    top = lib.parent if lib.is_file() else lib
    for folder in _FOLDERS:
        if paths := _shared_objects(top / folder, "libggml"):
            return _load((top / folder).resolve(), paths[-1])
    raise AgentError(f"there is no shared libggml in {lib}", _HINT)


def _shared_objects(folder: Path, pattern: str) -> list[Path]:
    """The files behind the names that match. Those of earlier versions may lie beside them."""
    for ending in (".so", ".dylib", ".so.*"):
        if paths := {path.resolve() for path in folder.glob(pattern + ending) if path.exists()}:
            return sorted(paths)
    return []


def _backends(folder: Path) -> tuple[Path, list[Path]]:
    """Where the backends are, and their files. -DGGML_BACKEND_DL=ON puts them with the programs."""
    for place in (folder, folder.parent / "bin") if folder.name in _FOLDERS else (folder,):
        paths = _shared_objects(place, "libggml-*") + _shared_objects(place, "ggml-*/libggml-*")
        if backends := [path for path in paths if not path.name.startswith("libggml-base")]:
            return place, backends
    return folder, []


@cache
def _load(folder: Path, main: Path) -> Library:
    # Otherwise a failed assertion attaches a debugger.
    os.environ.setdefault("GGML_NO_BACKTRACE", "1")
    # A build that was copied still looks for its parts where it was built, and by now another
    # commit's may be there. Parts that are already loaded are not looked for.
    base = _shared_objects(folder, "libggml-base")
    backend_folder, backends = _backends(folder)
    files = []
    for part in (*base, *backends):
        # An optional part may lack its driver. If libggml needs it, that fails below.
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(part))
            files.append(part)
    try:
        library = Library(ctypes.CDLL(str(main)), (*files, main))
    except OSError as error:
        raise AgentError(
            f"{main} cannot be loaded: {error}",
            "Check that it was built for this machine, and that what it links to is installed.",
        ) from None
    _refuse_other_builds(library, folder)
    if not hasattr(library.c, "ggml_backend_load_all_from_path"):
        raise AgentError(
            f"the ggml in {folder} is too old to list its devices",
            "Use a build from mid-December 2024 or later.",
        )
    api.declare(library.c)
    if not library.c.ggml_backend_reg_count():
        # With -DGGML_BACKEND_DL=ON, no backend is linked in.
        library.c.ggml_backend_load_all_from_path(os.fsencode(backend_folder))
    return library


def _refuse_other_builds(library: Library, folder: Path) -> None:
    if sys.platform != "linux":
        return
    mapped = {Path(region.path) for region in psutil.Process().memory_maps()}
    for path in sorted(mapped.difference(library.files)):
        if path.name.startswith("libggml"):
            raise AgentError(
                f"the ggml in {folder} would run with {path}, which is not part of it",
                "Keep all of a build's libggml files in its folder, and load one build a process.",
            )
