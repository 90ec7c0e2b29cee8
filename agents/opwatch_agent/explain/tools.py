"""Running the programs that readers need, and saying how to install one that is missing."""

import importlib.util
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from opwatch_agent.extras import install_command

_TIMEOUT = 600
_NVIDIA_TOOLS = ("cuobjdump", "nvdisasm")
_DEBIAN_PACKAGES = {"c++filt": "binutils", "llvm-objdump": "llvm", "perf": "linux-perf"}


class ToolError(Exception):
    """A program is missing or failed. The message is a clause that says which, and what to do."""


def locate(name: str) -> str:
    # NVIDIA's wheels come first: the newest tools read every older file, but not the reverse.
    folders = [*_wheel_folders(), os.environ.get("PATH", ""), "/usr/local/cuda/bin"]
    if path := shutil.which(name, path=os.pathsep.join([*folders, "/opt/rocm/llvm/bin"])):
        return path
    command = (
        install_command("explain")
        if name in _NVIDIA_TOOLS
        else f"apt install {_DEBIAN_PACKAGES[name]}"
    )
    raise ToolError(f"{name} is not installed ({command})")


def run(name: str, *arguments: str | Path, stdin: str = "", folder: Path | None = None) -> str:
    try:
        done = subprocess.run(
            [locate(name), *arguments],
            input=stdin,
            cwd=folder,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise ToolError(f"{name} took more than {_TIMEOUT} s") from None
    except OSError as error:
        raise ToolError(f"{name} cannot be started ({error.strerror})") from None
    if done.returncode:
        raise ToolError(f"{name} failed ({' '.join(done.stderr.split())[:300]})")
    return done.stdout


def run_on(content: bytes, name: str, *options: str) -> str:
    """Run a program on a file with this content."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        return run(name, *options, file.name)


def _wheel_folders() -> list[str]:
    package = importlib.util.find_spec("nvidia")
    roots = (package and package.submodule_search_locations) or []
    return [str(folder) for root in roots for folder in sorted(Path(root).glob("*/bin"))]
