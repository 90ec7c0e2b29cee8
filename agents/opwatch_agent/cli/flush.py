"""`opwatch-agent flush`: send what the spool holds."""

from typing import Annotated

import typer


def flush(
    refused: Annotated[
        bool, typer.Option("--refused", help="Try again what the server refused before.")
    ] = False,
    wait: Annotated[
        float | None,
        typer.Option(
            min=0, metavar="SECONDS", help="How long to retry a server that is away. Default: 15."
        ),
    ] = None,
) -> None:
    """Send what the spool holds.

    Exits with 0 if the server now has all of it, and with 2 if some is left or was set aside.
    """
    from opwatch_agent import client
    from opwatch_agent.client.http import RETRY_SECONDS
    from opwatch_agent.client.spool import Spool
    from opwatch_agent.terminal import say
    from opwatch_agent.wire.text import counted

    spool = Spool()
    with client.Client(patience=RETRY_SECONDS if wait is None else wait) as server:
        if refused:
            spool.requeue_refused()
        done = client.flush(server)
    say(f"Sent {counted(done.sent, 'upload')}, and {done.queued:,} left in the spool.")
    if aside := len(list(spool.refused.glob("*.entry"))):
        say(f"Set aside in {spool.refused}: {counted(aside, 'refused upload')}")
        say("  Once the cause is mended, `opwatch-agent flush --refused` sends them again.")
    if done.obstacle:
        raise done.obstacle
    if done.refused or done.damaged:
        raise typer.Exit(2)
