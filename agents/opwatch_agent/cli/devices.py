"""`opwatch-agent devices`."""

from pathlib import Path
from typing import Annotated

import typer

from opwatch_agent.errors import AgentError


def devices(
    lib: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder of a build of ggml to ask too.")
    ] = None,
) -> None:
    """Show what this host can measure, and how to get each backend that is missing."""
    from rich.table import Table

    from opwatch_agent.backends import BACKENDS
    from opwatch_agent.host.devices import find_device, known_devices
    from opwatch_agent.host.names import names_file
    from opwatch_agent.measure.targets import Target, offered
    from opwatch_agent.terminal import out, plain, say

    # Names the processor and NVIDIA's cards even if no backend can drive them.
    find_device()
    targets: list[Target] = []
    missing: list[AgentError] = []
    for backend in BACKENDS.names():
        try:
            targets += offered(backend, lib if backend == "ggml" else None)
        except AgentError as error:
            missing.append(error)

    for device in known_devices().values():
        about = device.document()
        facts = ", ".join(filter(None, [about.model, about.kind, about.arch]))
        out.print(plain(device.name, "bold"), plain(facts), soft_wrap=True)
        table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
        for target in targets:
            if target.device.name == device.name:
                cells = target.backend, target.slot.name, " ".join(target.suites)
                table.add_row(*map(plain, cells))
        out.print(table if table.rows else "  no backend offers it: only commands can measure it")
    if missing:
        out.print("\nNot available:")
    for problem in missing:
        for line in str(problem).splitlines():
            out.print(plain(f"  {line}"), soft_wrap=True)
    say(f"\nThe names are in {names_file()}")
