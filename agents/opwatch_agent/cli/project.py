"""The `--project` option, which the commands that talk to the server share."""

from typing import Annotated

import typer

Project = Annotated[
    str | None, typer.Option(metavar="NAME", help="The project. Default: the checkout's name.")
]
