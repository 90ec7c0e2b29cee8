"""Printing a report on standard output, in the format that was asked for."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from pydantic import BaseModel

    from opwatch_agent.wire.report import Report


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    MARKDOWN = "markdown"
    JUNIT = "junit"


FormatOption = Annotated[
    Format, typer.Option("--format", case_sensitive=False, help="What to print.")
]


def show(
    report: "Report", answer: "BaseModel", format: Format, most_rows: int | None = None
) -> None:
    """JSON is the answer that the report was made from, so scripts see what the API gives.

    `most_rows` bounds the table for a terminal.
    """
    from opwatch_agent.reports import junit, table
    from opwatch_agent.wire import markdown

    match format:
        case Format.TABLE:
            table.show(report, most_rows)
        case Format.JSON:
            typer.echo(answer.model_dump_json(indent=2, ensure_ascii=True))
        case Format.MARKDOWN:
            typer.echo(markdown.render(report).encode(), nl=False)
        case Format.JUNIT:
            typer.echo(junit.render(report))
