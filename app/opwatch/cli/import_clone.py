"""`opwatch import --repo`: the commit graph and the whole hashes, from a clone."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from opwatch.cli.context import say
from opwatch.errors import Invalid
from opwatch.importers.values import without_address
from opwatch_agent import git
from opwatch_agent.wire import CommitGraph, Run
from opwatch_agent.wire.text import counted, printable


def resolve(repo: Path, revision: str) -> str:
    """A revision's whole hash, or the revision itself if the clone does not know it."""
    with _reading(repo):
        return git.resolve_all(repo, [revision]).get(revision, revision)


def default_branch(repo: Path, graph: CommitGraph) -> str | None:
    return git.default_branch_name(repo, graph.branches)


def read(
    repo: Path, labels: Iterable[str], branches: Iterable[str]
) -> tuple[dict[str, str], CommitGraph]:
    """Each label's whole hash, and the graph of those commits, these branches and the default."""
    with _reading(repo):
        # Only hashes, since a label in a file need not be the branch of that name.
        whole = git.resolve_all(repo, filter(git.HASH.fullmatch, labels))
        known = git.branch_heads(repo)
        wanted = [git.default_branch_name(repo, known), *sorted(branches)]
        heads = {name: known[name] for name in wanted if name in known}
        tags = git.tags(repo)
        tips = [*whole.values(), *heads.values(), *tags.values()]
        commits = [
            commit.model_copy(update={"author": without_address(commit.author)})
            for commit in reversed(git.graph(repo, *tips))
        ]
    return whole, CommitGraph(commits=commits, branches=heads, tags=tags)


def graph_for(repo: Path, runs: list[Run]) -> CommitGraph:
    """The graph that orders these runs. It warns of their commits that the clone lacks."""
    labels = {run.commit.sha for run in runs}
    whole, graph = read(repo, labels, {run.branch for run in runs if run.branch})
    if absent := sorted(labels - whole.keys() - graph.tags.keys()):
        say(
            f"warning: the clone lacks {len(absent):,} of {counted(len(labels), 'commit')}, such "
            f"as {printable(absent[0])}. They stay off its branches: fetch, and import again."
        )
    say(f"The clone gives {counted(len(graph.commits), 'commit')}.")
    return graph


@contextmanager
def _reading(repo: Path) -> Iterator[None]:
    try:
        yield
    except git.GitError as error:
        raise Invalid(f"--repo {repo}: {error}") from None
