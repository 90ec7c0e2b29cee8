"""`opwatch-agent policy`: print a project's policy, or set it from a file."""

from pathlib import Path
from typing import Annotated

import typer

from opwatch_agent.cli.project import Project


def policy(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="A TOML file that replaces the policy.")
    ] = None,
    project: Project = None,
) -> None:
    """Print the project's policy, or set it from a file.

    Setting it needs an admin's token. An empty file removes the policy.
    """
    from opwatch_agent import checkout
    from opwatch_agent.client import Client, policy_file
    from opwatch_agent.terminal import say, warn
    from opwatch_agent.wire.text import counted

    name = checkout.project_name(checkout.here(), project)
    given = policy_file.read(file) if file else None
    with Client() as server:
        if given is None:
            typer.echo(policy_file.as_toml(server.policy(name)).encode(), nl=False)
            return
        receipt = server.set_policy(name, given)
    for warning in receipt.warnings:
        warn(warning)
    say(f"Set the policy of {name}, with {counted(len(receipt.rule), 'rule')}.")
