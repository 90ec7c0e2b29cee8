"""`opwatch-agent commits`: send a repository's graph and the heads of its branches."""

from pathlib import Path
from typing import Annotated

import typer

from opwatch_agent.cli.project import Project
from opwatch_agent.errors import AgentError


def commits(
    repo: Annotated[Path, typer.Argument(help="A checkout or a bare clone.")] = Path(),
    project: Project = None,
    branch: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Send only this branch. May be repeated."),
    ] = None,
) -> None:
    """Send the commit graph and branch heads.

    The branches are the clone's own and those of its `origin`. Fetch first: the server takes
    these heads as they are, so a stale clone moves them back.
    """
    from opwatch_agent import checkout, git
    from opwatch_agent.client import Client
    from opwatch_agent.terminal import say
    from opwatch_agent.wire.text import counted

    root = git.top_level(repo) or git.bare_clone(repo)
    if not root:
        raise AgentError(f"{repo} is not a git repository", "Name a checkout or a bare clone.")
    name = checkout.project_name(root, project)
    heads = git.branch_heads(root)
    if unknown := [wanted for wanted in branch or [] if wanted not in heads]:
        raise AgentError(
            f"{root} has no branch {unknown[0]!r}", f"It has: {', '.join(list(heads)[:20])}"
        )
    if branch:
        heads = {wanted: heads[wanted] for wanted in branch}
    tips = list(heads.values())
    if not branch and (checked_out := git.resolve(root, "HEAD")):
        tips.append(checked_out)
    if not tips:
        raise AgentError(f"{root} has no commits yet")
    graph = git.graph(root, *tips)
    with Client() as server:
        server.post_commits(name, graph, heads)
    say(f"Sent {counted(len(graph), 'commit')} and {counted(len(heads), 'branch head')} to {name}.")
