"""`opwatch-agent commits`: send a repository's graph, its branches' heads and its tags."""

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
    """Send the commit graph, branch heads and tags.

    The branches are the clone's own and those of its `origin`. Fetch first: the server takes
    these heads as they are, so a stale clone moves them back.
    """
    from opwatch_agent import checkout, git
    from opwatch_agent.client import Client, history
    from opwatch_agent.terminal import say, warn
    from opwatch_agent.wire.text import counted

    root = git.top_level(repo) or git.bare_clone(repo)
    if not root:
        raise AgentError(f"{repo} is not a git repository", "Name a checkout or a bare clone.")
    name = checkout.project_name(root, project)
    heads = git.branch_heads(root)
    default = git.default_branch_name(root, heads)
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
    tags = git.tags(root)
    graph = git.graph(root, *tips, *(() if branch else tags.values()))
    shas = {commit.sha for commit in graph}
    tags = {tag: sha for tag, sha in tags.items() if sha in shas}
    with Client() as server:
        server.post_commits(name, graph, heads)
        sent = [counted(len(graph), "commit"), counted(len(heads), "branch head")]
        if tags and history.send_tags(server, name, tags):
            sent.append(counted(len(tags), "tag"))
        say(f"Sent {', '.join(sent[:-1])} and {sent[-1]} to {name}.")
        if not branch and (shown := history.default_branch(server, name)) not in heads and default:
            warn(
                f"the default branch of {name} is {shown!r}, which this repository does not have\n"
                f"  On the server, run: opwatch project set {name} default_branch={default}"
            )
