"""hyperfine's JSON export."""

from pydantic import BaseModel

from opwatch.importers import values
from opwatch.importers.jsontext import Record
from opwatch.importers.rows import Collector, Draft
from opwatch.importers.source import Format, Source, whole


class _Command(BaseModel):
    command: str
    mean: float
    median: float | None = None
    stddev: float | None = None
    times: list[float] | None = None
    exit_codes: list[int | None] = []
    parameters: dict[str, str] = {}
    parameter: str | None = None


def _recognises(source: Source) -> bool:
    return any(
        isinstance(results := record.get("results"), list)
        and any(
            isinstance(command, Record) and command.keys() >= {"command", "mean"}
            for command in results
        )
        for record in source.json.records
    )


def _read(source: Source, collector: Collector) -> None:
    for document in source.documents(collector, "results"):
        collector.start_run()
        with collector.at(document.line):
            for record in whole(
                values.items(document["results"], "results"), collector, document.line
            ):
                with collector.at(record.line):
                    _add(_Command.model_validate(record), collector)


def _add(command: _Command, collector: Collector) -> None:
    params = command.parameters or ({"parameter": command.parameter} if command.parameter else {})
    case = {
        "suite": "hyperfine",
        "name": command.command,
        "params": {key: values.scalar(text) for key, text in params.items()},
        "unit": "s",
    }
    # With --ignore-failure, runs that failed have times like any other.
    if failures := [code for code in command.exit_codes if code != 0]:
        how = "a signal" if failures[0] is None else f"exit code {failures[0]}"
        message = f"{len(failures)} of {len(command.exit_codes)} runs ended with {how}"
        collector.add(Draft(), **case, status="failed", message=message)
        return
    value = command.mean if command.median is None and not command.times else command.median
    collector.add(
        Draft(), **case, value=value, **values.spread(command.times, command.stddev, None)
    )


FORMAT = Format("hyperfine", _recognises, _read)
