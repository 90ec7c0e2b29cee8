"""Copies of a commit and of the working tree, made by only ever reading the checkout.

A copy is a repository that borrows the checkout's objects. It is kept, so the next build is quick.
"""

import os
import shutil
from pathlib import Path

from opwatch_agent import git
from opwatch_agent.errors import AgentError

_SUBMODULE_MODE = b"160000"


def find_checkout(folder: Path) -> Path:
    if not (repo := git.top_level(folder)):
        raise AgentError("there is no git checkout here", "Run `opwatch ab` inside one.")
    return repo


def copy_commit(repo: Path, sha: str, tree: Path) -> None:
    _check_out(repo, sha, tree)
    listing = git.output(repo, "ls-tree", "-r", "-z", sha)
    for path, (_, _, pinned) in _submodules(repo, listing).items():
        copy_commit(repo / path, pinned, tree / path)


def copy_working_tree(repo: Path, tree: Path) -> None:
    """HEAD, with every edit and every new file that git does not ignore, in submodules too."""
    _check_out(repo, git.run(repo, "rev-parse", "HEAD"), tree)
    options = ["--porcelain", "-z", "--untracked-files=all", "--no-renames", "--ignore-submodules"]
    paths = [os.fsdecode(line[3:]) for line in _records(git.output(repo, "status", *options))]
    # Git lists a repository that is no submodule as its folder alone.
    nested = [path for path in paths if path.endswith("/") and git.resolve(repo / path, "HEAD")]
    edited = [path for path in paths if not path.endswith("/")]
    present = [path for path in edited if _is_file(repo, path)]
    _record(tree).write_bytes(b"\0".join(map(os.fsencode, [*present, *nested])))
    for path in edited:
        _remove(tree, path)
    for path in present:
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        # With the time of the copy, not of the edit, or `make` might keep an older build.
        shutil.copy(repo / path, tree / path, follow_symlinks=False)
    for path in [*nested, *_submodules(repo, git.output(repo, "ls-files", "--stage", "-z"))]:
        copy_working_tree(repo / path, tree / path)


def _check_out(repo: Path, sha: str, tree: Path) -> None:
    if _record(tree).exists():
        for path in _records(_record(tree).read_bytes()):
            _remove(tree, os.fsdecode(path))
    try:
        _switch(repo, sha, tree)
    except git.GitError:
        # The copy's last commit may be gone from the checkout, or a kill may have left a lock.
        shutil.rmtree(tree)
        _switch(repo, sha, tree)


def _switch(repo: Path, sha: str, tree: Path) -> None:
    tree.mkdir(parents=True, exist_ok=True)
    hashing = git.run(repo, "rev-parse", "--show-object-format")
    git.run(tree, "init", "--quiet", "--template=", f"--object-format={hashing}")
    objects, shallow = (
        (repo / git.run(repo, "rev-parse", "--git-path", name)).resolve()
        for name in ("objects", "shallow")
    )
    (tree / ".git/objects/info/alternates").write_bytes(bytes(objects) + b"\n")
    (tree / ".git/shallow").unlink(missing_ok=True)
    if shallow.exists():
        shutil.copyfile(shallow, tree / ".git/shallow")
    git.run(tree, "config", "core.hooksPath", os.devnull)
    git.run(tree, "checkout", "--quiet", "--force", "--detach", "--no-recurse-submodules", sha)
    # Git may leave out a file whose content it lacks, as in a partial clone, and still succeed.
    if absent := git.run(tree, "ls-files", "--deleted"):
        raise git.GitError(
            f"{repo} lacks the content of {absent.splitlines()[0]} at {sha[:7]}",
            "If it is a partial clone, check that commit out once so that git fetches it.",
        )


def _submodules(repo: Path, listing: bytes) -> dict[str, list[str]]:
    """The submodules in a listing that the checkout has set up, with the listing's fields."""
    entries = (line.split(b"\t", 1) for line in _records(listing))
    return {
        os.fsdecode(path): fields.decode().split()
        for fields, path in entries
        if fields.startswith(_SUBMODULE_MODE) and (repo / os.fsdecode(path) / ".git").exists()
    }


def _record(tree: Path) -> Path:
    """The list of what was last copied over the commit's files."""
    return tree / ".git/opwatch-edits"


def _records(listing: bytes) -> list[bytes]:
    return [record for record in listing.split(b"\0") if record]


def _is_inside(root: Path, path: str) -> bool:
    """False if a link lies on the way, which could lead from the copy back to the checkout."""
    return (root / path).parent.resolve() == (root.resolve() / path).parent


def _is_file(root: Path, path: str) -> bool:
    return _is_inside(root, path) and ((root / path).is_symlink() or (root / path).is_file())


def _remove(tree: Path, path: str) -> None:
    if _is_file(tree, path):
        (tree / path).unlink()
    elif _is_inside(tree, path) and (tree / path).is_dir():
        shutil.rmtree(tree / path)
