"""`opwatch-agent explain`: what differs between two builds, function by function."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from opwatch_agent.explain.added_time import Sampled


class Format(StrEnum):
    TABLE = "table"
    MARKDOWN = "markdown"
    JSON = "json"


def explain(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="A file, or a folder of artifacts.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The same, from the later build.")],
    function: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT", help="Show the instructions of functions with this in the name."
        ),
    ] = None,
    clues: Annotated[int, typer.Option(metavar="N", min=0, help="How many clues to give.")] = 5,
    profile: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="Sample this shell command in each build's folder."),
    ] = None,
    format: Annotated[
        Format, typer.Option("--format", case_sensitive=False, help="What to print.")
    ] = Format.TABLE,
) -> None:
    """Say what changed in the machine code between two builds.

    It reads x86-64 and AArch64 ELF files and their archives, CUDA code and AMD code objects, and
    needs no server and no GPU. Exits with 0 whatever it finds.
    """
    from opwatch_agent.explain import artifacts, document
    from opwatch_agent.reports import explanation as report

    files = artifacts.files_of(old, new)
    sampled, warnings = _sample(profile, old, new) if profile else (None, ())
    detail = document.Detail(clues, function, with_code=0 if function is None else None)
    explanation = document.explain(*files, detail, sampled, warnings)
    match format:
        case Format.TABLE:
            report.show(explanation)
        case Format.MARKDOWN:
            typer.echo(report.markdown(explanation).encode(), nl=False)
        case Format.JSON:
            typer.echo(explanation.model_dump_json(indent=2, ensure_ascii=True))


def _sample(command: str, old: Path, new: Path) -> tuple["Sampled | None", tuple[str, ...]]:
    from opwatch_agent.explain.added_time import Sampled
    from opwatch_agent.explain.sampling import not_sampled, sample
    from opwatch_agent.explain.tools import ToolError

    try:
        folders = [path if path.is_dir() else path.parent for path in (old, new)]
        before, after = (sample(command, folder, {}, None) for folder in folders)
    except ToolError as error:
        return None, (not_sampled(error),)
    return Sampled(before, after), ()
