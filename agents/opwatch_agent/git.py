"""Asking git about a repository: commits, branches and the graph."""

import os
import re
import subprocess
from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from pathlib import Path

from opwatch_agent.errors import AgentError
from opwatch_agent.wire import Commit

# Inside a git hook the first four would send every command to the hook's own repository.
_NOT_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "OPWATCH_TOKEN")
# Without optional locks, `git status` leaves the index as it is.
_SETTINGS = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
_DEFAULT_NAMES = ("HEAD", "main", "master")
_LONGEST_TEXT = 1000
HASH = re.compile(r"[0-9a-fA-F]{7,64}")


class GitError(AgentError):
    """Git is missing, took too long, or failed."""


def output(
    repo: Path, *arguments: str, timeout: float | None = None, lines: Iterable[str] = ()
) -> bytes:
    """What a git command prints, byte for byte. It reads `lines` on its standard input."""
    inherited = {key: value for key, value in os.environ.items() if key not in _NOT_INHERITED}
    try:
        done = subprocess.run(
            ["git", "-C", repo, *arguments],
            env=inherited | _SETTINGS,
            input=os.fsencode("".join(f"{line}\n" for line in lines)),
            capture_output=True,
            timeout=timeout,
        )
    except FileNotFoundError:
        raise GitError("git is not installed", "Install it, or put it on PATH.") from None
    except subprocess.TimeoutExpired:
        raise GitError(f"git {arguments[0]} took more than {timeout:g} s in {repo}") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip()
        raise GitError(f"git {arguments[0]} failed in {repo}", cause)
    return done.stdout


def run(
    repo: Path, *arguments: str, timeout: float | None = None, lines: Iterable[str] = ()
) -> str:
    """What a git command prints, without its last line break."""
    printed = output(repo, *arguments, timeout=timeout, lines=lines)
    return printed.decode(errors="replace").removesuffix("\n")


def ask(repo: Path, *arguments: str) -> str | None:
    """Like `run`, for a question that git answers with "no" by failing."""
    try:
        return run(repo, *arguments)
    except GitError:
        return None


def top_level(folder: Path) -> Path | None:
    """The root of the checkout that holds a folder."""
    try:
        return Path(os.fsdecode(output(folder, "rev-parse", "--show-toplevel")).removesuffix("\n"))
    except GitError as error:
        # In a container this is common, and "not a checkout" would mislead.
        if "safe.directory" in error.hint:
            raise
        return None


def bare_clone(folder: Path) -> Path | None:
    bare = ask(folder, "rev-parse", "--is-bare-repository") == "true"
    return Path(run(folder, "rev-parse", "--absolute-git-dir")) if bare else None


def resolve(repo: Path, revision: str) -> str | None:
    """The whole hash of the commit that a revision names."""
    return ask(repo, "rev-parse", "--verify", "-q", "--end-of-options", f"{revision}^{{commit}}")


def resolve_all(repo: Path, revisions: Iterable[str]) -> dict[str, str]:
    """The whole hash for each of these revisions that names a commit, in one call of git."""
    asked = [revision for revision in set(revisions) if revision.isprintable()]
    questions = (f"{revision}^{{commit}}" for revision in asked)
    answers = run(repo, "cat-file", "--batch-check=%(objectname)", lines=questions).split("\n")
    pairs = zip(asked, answers, strict=False)
    return {revision: answer for revision, answer in pairs if HASH.fullmatch(answer)}


def merge_base(repo: Path, one: str, other: str) -> str | None:
    return ask(repo, "merge-base", "--end-of-options", one, other)


def is_ancestor(repo: Path, older: str, newer: str) -> bool:
    return ask(repo, "merge-base", "--is-ancestor", "--end-of-options", older, newer) is not None


def is_dirty(repo: Path) -> bool:
    """Whether tracked files have edits. New files do not count: results and builds are such."""
    return bool(run(repo, "status", "--porcelain", "--untracked-files=no"))


def current_branch(repo: Path) -> str | None:
    """The branch that is checked out, or None on a detached checkout."""
    return run(repo, "branch", "--show-current") or None


def heads(repo: Path, prefix: str = "refs/heads/") -> dict[str, str]:
    """The branches under a prefix, such as "refs/remotes/origin/", each with its head."""
    listing = run(repo, "for-each-ref", "--format=%(refname) %(objectname)", prefix)
    pairs = (line.removeprefix(prefix).split(" ") for line in listing.split("\n") if line)
    return {name: sha for name, sha in pairs if name != "HEAD"}


def tags(repo: Path, prefix: str = "refs/tags/", within: str | None = None) -> dict[str, str]:
    """The tags under a prefix, each with its commit. `within` keeps those that a commit reaches."""
    reached = [f"--merged={within}"] if within else []
    names = run(repo, "for-each-ref", "--format=%(refname)", *reached, prefix).split("\n")
    # An annotated tag is an object of its own, and may name another tag, or no commit at all.
    commits = resolve_all(repo, filter(None, names))
    return {name.removeprefix(prefix): commits[name] for name in names if name in commits}


def branch_heads(repo: Path) -> dict[str, str]:
    """The clone's branches and origin's. Where both have one, origin's wins unless it is behind."""
    own, theirs = heads(repo), heads(repo, "refs/remotes/origin/")
    ahead = {
        name: sha
        for name, sha in own.items()
        if name not in theirs or (sha != theirs[name] and is_ancestor(repo, theirs[name], sha))
    }
    known = theirs | ahead
    # A new project without a `main` or `master` takes the first branch that it sees as its default.
    first = default_branch_name(repo, known)
    return dict(sorted(known.items(), key=lambda head: head[0] != first))


def default_branch_name(repo: Path, branches: Collection[str]) -> str | None:
    """Which of these branches is the repository's default, as far as the clone can tell."""
    origins = ask(repo, "symbolic-ref", "--short", "refs/remotes/origin/HEAD") or ""
    candidates = (origins.removeprefix("origin/"), "main", "master", current_branch(repo))
    return next((name for name in candidates if name in branches), None)


def default_branch(repo: Path) -> str | None:
    """The branch that work is merged into, as far as the clone can tell."""
    remotes = [f"{remote}/{name}" for remote in ("upstream", "origin") for name in _DEFAULT_NAMES]
    return next((name for name in [*remotes, "main", "master"] if resolve(repo, name)), None)


def commit(repo: Path, revision: str) -> Commit:
    return graph(repo, revision, limit=1)[0]


def graph(repo: Path, *revisions: str, limit: int | None = None) -> list[Commit]:
    """The commits that the revisions reach, children before parents. "^A" leaves out A's."""
    if not revisions:
        return []
    order = ["--date-order"] if limit is None else [f"--max-count={limit}"]
    options = ["-z", "--no-show-signature", "--encoding=UTF-8", "--format=%H%n%P%n%ct%n%an%n%s"]
    # There may be more revisions than a command line holds.
    log = run(repo, "log", *order, *options, "--stdin", "--", lines=revisions)
    edge = _shallow_edge(repo)
    return [_parse(record, edge) for record in log.split("\0") if record]


def _shallow_edge(repo: Path) -> set[str]:
    """The commits that git shows as roots only because the clone stops at them."""
    listing = repo / run(repo, "rev-parse", "--git-path", "shallow")
    return set(listing.read_text().split()) if listing.exists() else set()


def _parse(record: str, edge: set[str]) -> Commit:
    sha, parents, seconds, author, subject = record.split("\n", 4)
    try:
        committed_at = datetime.fromtimestamp(int(seconds), UTC)
    except (ValueError, OverflowError, OSError):
        committed_at = None
    return Commit(
        sha=sha,
        parents=None if sha in edge else parents.split(),
        committed_at=committed_at,
        subject=subject[:_LONGEST_TEXT],
        author=author[:_LONGEST_TEXT],
    )
