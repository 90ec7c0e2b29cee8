"""The agent's own clone of a repository, and the worktrees that it builds in."""

import contextlib
import shutil
from collections.abc import Sequence
from pathlib import Path

from opwatch_agent import git

_NETWORK_TIMEOUT = 1800
# Not refs/tags, where `git describe` would see them and change what a build puts in its files.
_TAGS = "refs/other/tags/"
# Where hosts keep the commits of branches, pull requests and merge requests.
_EVERYTHING = [
    "+refs/heads/*:refs/other/heads/*",
    "+refs/pull/*/head:refs/other/pull/*",
    "+refs/merge-requests/*/head:refs/other/merge-requests/*",
]


class Clone:
    """A bare clone in a folder that one process has to itself. Its source is only ever read."""

    def __init__(self, folder: Path, source: str) -> None:
        self.folder = folder
        self.source = source
        folder.mkdir(parents=True, exist_ok=True)
        # Only a kill or a power cut leaves these, and git would refuse to go on.
        for stale in [*folder.glob("*.lock"), *folder.glob("refs/**/*.lock")]:
            stale.unlink()
        git.run(folder, "init", "--quiet", "--bare")
        # Submodules with relative addresses start from this one.
        git.run(folder, "config", "remote.origin.url", source)
        # Housekeeping in the background would run beside a measurement.
        git.run(folder, "config", "gc.autoDetach", "false")
        git.run(folder, "config", "maintenance.autoDetach", "false")

    def fetch(self, *refspecs: str) -> None:
        options = ["--quiet", "--no-tags", "--update-shallow", "--no-recurse-submodules", "--prune"]
        git.run(self.folder, "fetch", *options, "origin", "--", *refspecs, timeout=_NETWORK_TIMEOUT)

    def fetch_branch(self, branch: str) -> None:
        self.fetch(f"+refs/heads/{branch}:refs/heads/{branch}", f"+refs/tags/*:{_TAGS}*")

    def tags(self, head: str) -> dict[str, str]:
        """The tags of a commit and its ancestors."""
        return git.tags(self.folder, _TAGS, within=head)

    def fetch_commit(self, sha: str) -> str | None:
        """The whole hash of a commit anywhere in the source, or None if it has no such commit."""
        if not self.find(sha):
            # This fails for a short hash, and on servers that serve only what a ref names.
            with contextlib.suppress(git.GitError):
                self.fetch(sha)
        if not self.find(sha):
            self.fetch(*_EVERYTHING)
        return self.find(sha)

    def find(self, sha: str) -> str | None:
        # Git would prefer a branch whose name looks like the start of a hash.
        whole = git.resolve(self.folder, sha)
        return whole if whole and whole.startswith(sha) else None

    def line(self, branch: str, paths: Sequence[str] = ()) -> list[str]:
        """A branch's first-parent line, oldest first, or those of it that touch the paths."""
        pathspecs = [_pathspec(path) for path in paths]
        arguments = ["--first-parent", "--reverse", f"refs/heads/{branch}", "--", *pathspecs]
        return git.run(self.folder, "rev-list", *arguments).split()

    def check_out(self, sha: str, worktree: Path) -> None:
        """Put a commit and its submodules in a worktree. What earlier builds made there stays."""
        if not (worktree / ".git").exists():
            shutil.rmtree(worktree, ignore_errors=True)
            # Twice, to take over an entry that a kill left locked.
            options = ["--force", "--force", "--detach", "--no-checkout"]
            git.run(self.folder, "worktree", "add", *options, str(worktree), sha)
        git.run(worktree, "checkout", "--quiet", "--force", "--detach", sha)
        if (worktree / ".gitmodules").exists():
            # A repository from elsewhere must not pull in this host's folders.
            local = ["-c", "protocol.file.allow=always"] if self._is_local() else []
            update = ["submodule", "update", "--init", "--recursive", "--force", "--checkout"]
            git.run(worktree, "submodule", "sync", "--recursive")
            git.run(worktree, *local, *update, timeout=_NETWORK_TIMEOUT)

    def _is_local(self) -> bool:
        return self.source.startswith(("/", "file://"))


def branches_of(source: str, folder: Path) -> tuple[str | None, list[str]]:
    """A repository's default branch, and all of its branches. Git runs in `folder`."""
    arguments = ["ls-remote", "--symref", "--", source, "HEAD", "refs/heads/*"]
    listing = git.run(folder, *arguments, timeout=_NETWORK_TIMEOUT)
    default, names = None, []
    for target, _, name in (line.partition("\t") for line in listing.split("\n")):
        if name == "HEAD" and target.startswith("ref: "):
            default = target.removeprefix("ref: refs/heads/")
        elif name.startswith("refs/heads/"):
            names.append(name.removeprefix("refs/heads/"))
    return default, names


def _pathspec(pattern: str) -> str:
    """A glob from the root, where `*` stays within a folder. A leading `!` leaves files out."""
    magic = "glob,exclude" if pattern.startswith("!") else "glob"
    return f":({magic}){pattern.removeprefix('!').removeprefix('./').lstrip('/')}"
