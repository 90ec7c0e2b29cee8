"""Which project, commit and branch a run belongs to: from options, the checkout and CI."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from opwatch_agent import git
from opwatch_agent.errors import AgentError
from opwatch_agent.terminal import warn
from opwatch_agent.wire import Commit
from opwatch_agent.wire.fields import Key, Segment

# The project or commit of a run that was measured outside a checkout, with no server to tell.
UNKNOWN = "unknown"
DETACHED = "detached"

# For each CI system, the variables that hold its pull request, its branch and its commit.
_CI_SYSTEMS = [
    ("GITHUB_REF", "GITHUB_REF", "GITHUB_SHA"),
    ("CI_MERGE_REQUEST_IID", "CI_COMMIT_BRANCH", "CI_COMMIT_SHA"),
    ("BUILDKITE_PULL_REQUEST", "BUILDKITE_BRANCH", "BUILDKITE_COMMIT"),
    ("SYSTEM_PULLREQUEST_PULLREQUESTNUMBER", "BUILD_SOURCEBRANCH", "BUILD_SOURCEVERSION"),
    ("CIRCLE_PULL_REQUEST", "CIRCLE_BRANCH", "CIRCLE_SHA1"),
    ("CHANGE_ID", "BRANCH_NAME", "GIT_COMMIT"),
]
_PULL_REQUEST = re.compile(r"(?:refs/pull/|https://.*/pull/)?(\d+)(?:/merge|/head)?")
# Git would take revision number 1234 for the start of a hash.
_SHORT_LABEL = re.compile(r"[0-9]{1,6}")


@dataclass(frozen=True)
class Origin:
    project: str
    commit: Commit
    branch: str | None


def locate(
    project: str | None = None, commit: str | None = None, branch: str | None = None
) -> Origin:
    """Fill in what the options leave out from the checkout around the current folder.

    Outside one, what is missing is an error if a server is set, and `UNKNOWN` otherwise.
    """
    repo = here()
    located = find_commit(repo, commit)
    if os.environ.get("OPWATCH_URL"):
        needed = {"project": project or repo, "commit": located}
        if missing := [name for name, known in needed.items() if not known]:
            raise _unknown(repo, *missing)
    return Origin(
        project=project_name(repo, project) if project or repo else UNKNOWN,
        commit=located or Commit(sha=UNKNOWN),
        branch=find_branch(repo, located, branch),
    )


def here() -> Path | None:
    """The checkout around the current folder."""
    return git.top_level(Path())


def project_name(repo: Path | None, chosen: str | None) -> str:
    if not (name := chosen or (repo and repo.name.removesuffix(".git"))):
        raise _unknown(repo, "project")
    return checked("--project", name, Segment)


def revision(repo: Path | None, chosen: str | None) -> str:
    """A command's commit argument for the server: git's hash for it, or else the text itself."""
    if chosen is not None:
        return _resolve(repo, checked("the commit", chosen)) or chosen
    if not (sha := _resolve(repo, "HEAD")):
        raise AgentError(_absence(repo, "commit"), "Name one.")
    return sha


def find_commit(repo: Path | None, chosen: str | None) -> Commit | None:
    """The chosen commit, with what git knows of it, or else the one that is checked out."""
    if chosen:
        sha = _resolve(repo, checked("--commit", chosen))
        return git.commit(repo, sha) if repo and sha else Commit(sha=chosen)
    if not repo or not git.resolve(repo, "HEAD"):
        return None
    return git.commit(repo, "HEAD").model_copy(update={"dirty": git.is_dirty(repo)})


def find_branch(repo: Path | None, commit: Commit | None, chosen: str | None) -> str | None:
    if chosen:
        return checked("--branch", chosen)
    if not repo or not commit:
        return None
    # A run can move its branch's head, so a commit from elsewhere must not borrow this one.
    if commit.committed_at and not git.is_ancestor(repo, commit.sha, "HEAD"):
        return DETACHED
    return git.current_branch(repo) or _ci_branch(repo) or DETACHED


def warn_if_dirty(commit: Commit | None) -> None:
    if commit and commit.dirty:
        warn(
            "the checkout has uncommitted edits, which keeps its results out of the history\n"
            "  Commit them, or pass --commit HEAD if they cannot matter."
        )


def checked(option: str, value: str, kind: Any = Key) -> str:
    try:
        return TypeAdapter[str](kind).validate_python(value)
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise AgentError(f"{option} {value[:100]!r}: {cause}") from None


def _resolve(repo: Path | None, text: str) -> str | None:
    return git.resolve(repo, text) if repo and not _SHORT_LABEL.fullmatch(text) else None


def _ci_branch(repo: Path) -> str | None:
    for variables in _CI_SYSTEMS:
        pull_request, branch, sha = (os.environ.get(name, "") for name in variables)
        if number := _PULL_REQUEST.fullmatch(pull_request):
            return f"pull/{number[1]}"
        branch = branch.removeprefix("refs/heads/")
        if branch and not branch.startswith("refs/"):
            # A job that was started on the default branch may have checked out a fork's commit.
            moved = sha and git.resolve(repo, sha) != git.resolve(repo, "HEAD")
            return None if moved else branch
    return None


def _unknown(repo: Path | None, *names: str) -> AgentError:
    options = " and ".join(f"--{name}" for name in names)
    return AgentError(_absence(repo, *names), f"Pass {options}.")


def _absence(repo: Path | None, *names: str) -> str:
    if repo and "commit" in names:
        return f"the checkout {repo} has no commit yet"
    return f"there is no git checkout here to take the {' and the '.join(names)} from"
