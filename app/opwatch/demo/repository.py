"""A git repository of two commits, whose second really slows a C kernel."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

# As in the watch file.
PROJECT = "this-machine"

_FILES = Path(__file__).with_name("repository_files")
_WATCH_FILE = "opwatch.toml"
# Each commit's `gelu.c`, and its subject.
_COMMITS = {
    "gelu_polynomial.c": "Add a GELU kernel",
    "gelu_libm.c": "gelu: take erf from the C library",
}


def missing_tools() -> list[str]:
    """What this machine lacks to build it, each with the way to get it."""
    compiler = shlex.split(os.environ.get("CC", "").strip() or "cc")[0]
    remedies = {
        compiler: f"the C compiler {compiler!r} was not found. "
        "Install one (Debian and Ubuntu: apt install gcc libc6-dev), or name one in CC.",
        "git": "git was not found. Install it (Debian and Ubuntu: apt install git).",
    }
    return [remedy for program, remedy in remedies.items() if not shutil.which(program)]


def create(folder: Path) -> Path:
    """Commit both versions in a new folder, and return its watch file."""
    folder.mkdir()
    _git(folder, "init", "--quiet", "--initial-branch", "main")
    for name in (_WATCH_FILE, "bench.c"):
        shutil.copyfile(_FILES / name, folder / name)
    for source, subject in _COMMITS.items():
        shutil.copyfile(_FILES / source, folder / "gelu.c")
        _git(folder, "add", "--all", "--force")
        _git(folder, "commit", "--quiet", "--message", subject)
    return folder / _WATCH_FILE


def _git(folder: Path, *arguments: str) -> None:
    # The user's own settings could sign these commits, run hooks, or point at another repository.
    environment = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"}
    author = ["-c", "user.name=opwatch demo", "-c", "user.email="]
    subprocess.run(["git", *author, *arguments], cwd=folder, env=environment, check=True)
