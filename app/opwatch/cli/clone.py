"""The commit graph of a git clone, for `opwatch import --repo`."""

import os
import re
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from opwatch.errors import Invalid
from opwatch.importers.values import without_address
from opwatch_agent.wire import Commit, CommitGraph

_HASH = re.compile(r"[0-9a-fA-F]{7,64}")
# Inside a hook these point at the hook's repository, whatever folder git is started in.
_OTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


@dataclass(frozen=True)
class Clone:
    path: Path

    def resolve(self, revisions: Iterable[str]) -> dict[str, str]:
        """The whole hash of each revision that the clone knows."""
        asked = [revision for revision in set(revisions) if revision.isprintable()]
        questions = "".join(f"{revision}^{{commit}}\n" for revision in asked)
        answers = self._git("cat-file", "--batch-check=%(objectname)", stdin=questions).split("\n")
        pairs = zip(asked, answers, strict=False)
        return {revision: answer for revision, answer in pairs if _HASH.fullmatch(answer)}

    def expand(self, labels: Iterable[str]) -> dict[str, str]:
        """As `resolve`, for hashes only: a label in a file need not be a branch of that name."""
        return self.resolve(filter(_HASH.fullmatch, labels))

    def graph(self, measured: Iterable[str], branches: Iterable[str]) -> CommitGraph:
        """These commits, these branches and the default one, with all that precedes them."""
        known = self._heads()
        wanted = dict.fromkeys([self._default_branch(known), *sorted(branches)])
        heads = {name: known[name] for name in wanted if name in known}
        tips = "".join(f"{sha}\n" for sha in {*measured, *heads.values()})
        log = self._git(
            *("rev-list", "--stdin", "--reverse", "--encoding=UTF-8"),
            "--format=%P%x00%ct%x00%an%x00%s%x00",
            stdin=tips,
        )
        edge = self.path / self._git("rev-parse", "--git-path", "shallow").strip()
        shallow = set(edge.read_text().split()) if edge.exists() else set()
        cells = log.split("\0")
        commits = [_commit(cells[at : at + 4], shallow) for at in range(0, len(cells) - 1, 4)]
        return CommitGraph(commits=commits, branches=heads)

    def _heads(self) -> dict[str, str]:
        """Each branch's head: the newer of the clone's own and origin's."""
        listing = self._git(
            *("for-each-ref", "--sort=-refname", "--sort=committerdate"),
            *("--format=%(objectname) %(refname)", "refs/heads", "refs/remotes/origin"),
        )
        refs = (line.split(" ", 1) for line in listing.split("\n") if line)
        return {re.sub("^refs/(heads|remotes/origin)/", "", ref): sha for sha, ref in refs}

    def _default_branch(self, heads: dict[str, str]) -> str:
        origin = self._git(
            "for-each-ref", "--format=%(symref:lstrip=3)", "refs/remotes/origin/HEAD"
        )
        candidates = (
            origin.strip(),
            "main",
            "master",
            self._git("branch", "--show-current").strip(),
        )
        return next((name for name in candidates if name in heads), "")

    def _git(self, *arguments: str, stdin: str = "") -> str:
        try:
            done = subprocess.run(
                ["git", "-C", self.path, *arguments],
                input=stdin.encode(),
                capture_output=True,
                env={key: text for key, text in os.environ.items() if key not in _OTHER_REPOSITORY},
            )
        except FileNotFoundError:
            raise Invalid("--repo needs git, which is not installed") from None
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().removeprefix("fatal: ")
            raise Invalid(f"--repo {self.path}: {cause}")
        return done.stdout.decode(errors="replace")


def _commit(cells: list[str], shallow: set[str]) -> Commit:
    hashes, seconds, author, subject = cells
    _, sha, *parents = hashes.split()
    return Commit(
        sha=sha,
        # At a shallow clone's edge git shows no parents, though there are some.
        parents=None if sha in shallow else parents,
        committed_at=datetime.fromtimestamp(int(seconds), UTC) if seconds else None,
        subject=subject,
        author=without_address(author),
    )
